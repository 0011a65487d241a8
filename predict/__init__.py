"""A model on a whole video."""

from .directory import predict_each
from .export import export_model
from .video import predict_video

__all__ = ["export_model", "predict_each", "predict_video"]

"""Interpolating several gaps at once on a GPU. One batch runs while the next is read and the previous is written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import NamedTuple

import av
import numpy as np
import torch
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from torch import Tensor

from ..media.colour import convert_to_rgb, is_pixel_format
from ..media.encoding import Encoding
from ..media.reader import InputFrame
from ..models.hardware import copy_to_device, enter_inference_mode
from ..models.model import Model
from ..models.network import INTERPOLATION_CONTEXT
from ..models.windows import Window
from .device_colour import LUMA_WEIGHTS
from .device_graph import DeviceGraph
from .options import PredictOptions
from .predictor import FrameFormat, VideoPredictor
from .scheduler import PendingPrediction, Predictor, Request

BATCHED_DEVICE_TYPES = ("cuda",)  # on a CPU, single frames are faster, since their activations fit in the cache
MIN_COMPILED_FRAMES = 20_000  # a shorter output would not recover the compile time
_BATCH_PIXELS, _MAX_BATCH_SIZE = 2**24, 16  # of the targets: 8 frames of 1080p
_YUV_FORMAT = "yuv420p"


class BatchShape(NamedTuple):
    frame_count: int
    target_count: int


@dataclass
class _Batch:
    frames: dict[float, InputFrame] = field(default_factory=dict)  # in order of time
    target_times: list[float] = field(default_factory=list)
    # Set by the launch. It waits for the device, and returns None after a failure.
    get_output: Callable[[], NDArray | None] | None = None


def choose_batch_shape(pixel_count: int, targets_per_gap: int) -> BatchShape:
    target_count = min(max(_BATCH_PIXELS // pixel_count, 1), _MAX_BATCH_SIZE)
    gap_count = ceil((target_count - 1) / targets_per_gap) + 1  # a batch may start within a gap
    return BatchShape(gap_count + INTERPOLATION_CONTEXT - 1, target_count)


def build_predictor(
    model: Model,
    options: PredictOptions,
    frame_format: FrameFormat,
    encoding: Encoding | None = None,
    frame_count: int = 0,
) -> Predictor:
    """Batches need a deterministic RGB warp on a GPU, and 8-bit video without alpha.

    `encoding` and `frame_count` are the output's.
    """
    predictor, video_format = VideoPredictor(model, options, frame_format), frame_format.video_format
    height, width, channel_count = video_format.frame
    is_rgb = (
        video_format.depth == 8 and channel_count == model.clip.frame.channels == 3 and not frame_format.is_measured
    )
    if not (model.network.can_interpolate and is_rgb and model.device.type in BATCHED_DEVICE_TYPES):
        return predictor
    is_yuv = is_pixel_format(video_format.native_format, _YUV_FORMAT) and encoding and encoding.format == _YUV_FORMAT
    is_yuv = is_yuv and height % 2 == width % 2 == 0 and video_format.colour.matrix in LUMA_WEIGHTS
    graph = DeviceGraph(model.network, video_format.colour if is_yuv else None)
    compiles = options.resamples and frame_count >= MIN_COMPILED_FRAMES
    return BatchedPredictor(
        graph, choose_batch_shape(height * width, frame_format.targets_per_gap), model, predictor, compiles
    )


class BatchedPredictor:
    """Whatever `graph` cannot predict goes to `fallback`: the video's ends, scene cuts, and all after a failure."""

    def __init__(
        self, graph: DeviceGraph, shape: BatchShape, model: Model, fallback: VideoPredictor, compiles: bool
    ) -> None:
        self.colour, self.shape, self.model, self.fallback = graph.colour, shape, model, fallback
        # The first entry runs. One that fails is removed.
        self.graphs = [torch.compile(graph, fullgraph=True, dynamic=False), graph] if compiles else [graph]
        self.batch = _Batch()
        self.uploaded_frames: dict[float, Tensor] = {}  # the previous batch's, which overlap the next one's
        self.lookahead = 2 * sum(shape)
        self.notes: list[str] = []

    def submit(self, request: Request) -> Iterator[PendingPrediction]:
        frames, times = request.frames, list(request.frames)
        if not (
            self.graphs
            and len(times) == INTERPOLATION_CONTEXT
            and times[1] < request.target_times[0] < times[2]
            and [[window.context for window in segment.windows] for segment in request.shot_segments] == [[times]]
            and (not self.colour or all(map(_is_yuv420, frames.values())))
        ):
            yield from self.fallback.submit(request)
            return
        for time in request.target_times:
            if len(self.batch.frames | frames) > self.shape.frame_count:
                self._launch_batch()
            batch = self.batch
            batch.frames |= frames
            batch.target_times.append(time)
            if len(batch.target_times) == self.shape.target_count:
                self._launch_batch()
            yield partial(self._get_prediction, request, batch, len(batch.target_times) - 1)

    def _get_prediction(self, request: Request, batch: _Batch, index: int) -> NDArray | InputFrame:
        if (output_U := (batch.get_output or self._launch_batch())()) is not None:
            return self._wrap_frame(output_U[index])
        times = [batch.target_times[index]]
        segment = request.shot_segments[0]._replace(target_times=times, windows=[Window([*request.frames], times)])
        return next(self.fallback.submit(request._replace(target_times=times, shot_segments=[segment])))()

    def _launch_batch(self) -> Callable[[], NDArray | None]:
        batch, self.batch = self.batch, _Batch()
        while self.graphs and not batch.get_output:
            try:
                batch.get_output = self._run_graph(batch)
            except RuntimeError as error:  # such as a compile error, or too little memory
                self.graphs.pop(0)
                mode, reason = "compiling" if self.graphs else "batches", str(error).strip().partition("\n")[0]
                self.notes.append(f"Prediction continued without {mode}, which is slower: {reason}")
        batch.get_output = batch.get_output or (lambda: None)
        return batch.get_output

    def _run_graph(self, batch: _Batch) -> Callable[[], NDArray | None]:
        """Queue the upload, the graph and the download, without waiting for the device. The batch is padded."""
        device, (frame_count, target_count), start_time = self.model.device, self.shape, min(batch.frames)
        self.uploaded_frames = {
            time: self.uploaded_frames[time] if time in self.uploaded_frames else self._upload_frame(frame)
            for time, frame in batch.frames.items()
        }
        frames, times = list(self.uploaded_frames.values()), list(batch.frames)
        times += [times[-1] + offset for offset in range(1, frame_count - len(times) + 1)]
        times += _pad_list(batch.target_times, target_count)
        times_N = copy_to_device(torch.tensor([time - start_time for time in times], dtype=torch.float32), device)
        with enter_inference_mode(device, self.model.precision):
            results = self.graphs[0](torch.stack(_pad_list(frames, frame_count)), *times_N.split(list(self.shape)))
        output_U, is_finite = (result.to("cpu", non_blocking=True) for result in results)  # into pinned memory
        event = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None

        def get_output() -> NDArray | None:
            if event:
                event.synchronize()
            return output_U.numpy() if is_finite else None  # the fallback reports a NaN

        return get_output

    def _upload_frame(self, frame: InputFrame) -> Tensor:
        pixels = frame.native.to_ndarray() if self.colour and frame.native else frame.pixels()
        return copy_to_device(torch.from_numpy(np.require(pixels, requirements=["C", "W"])), self.model.device)

    def _wrap_frame(self, pixels: NDArray) -> InputFrame:
        if not self.colour:
            return InputFrame(0, 0, pixels.view)
        native = av.VideoFrame.from_numpy_buffer(pixels, _YUV_FORMAT)
        native.colorspace, native.color_range = self.colour[:2]
        return InputFrame(0, 0, partial(convert_to_rgb, VideoReformatter(), native, False), native)


def _is_yuv420(frame: InputFrame) -> bool:
    return bool(frame.native) and is_pixel_format(frame.native.format.name, _YUV_FORMAT)


def _pad_list[T](items: list[T], length: int) -> list[T]:
    return items + items[-1:] * (length - len(items))

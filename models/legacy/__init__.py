"""Inference for stored models whose design was dropped. No recipe can name them, and none can be trained.

`warp1/` is format 1's warp. `model.py` is format 2's warp with a motion denoiser or with layers.
"""

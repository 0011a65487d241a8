"""warp: a flow-based model for any frame size and any target times. Start reading at `model.py`.

A tensor's suffix lists its axes: B clips, T context frames, U targets of a clip, N targets (or frames, or pairs) of
all clips, K source frames of a target, P pairs of those, S samples, C image channels, D feature channels, H and W.
A flow's two channels are x and y. At every pyramid level it is measured in pixels of the encoder's input.
"""

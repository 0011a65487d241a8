"""Reading a video's pixels with decord."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core.shards import SourceIssue
from .frame_sources import FrameChunk, VideoFile
from .images import FrameTransform

_BATCH_PIXELS = 2**20  # 54 of KTH's frames


@dataclass(frozen=True)
class DecordVideo(VideoFile):
    """For small files, and only in a decoder process: decord can crash a process that later initializes CUDA."""

    def read(self, transform: FrameTransform, fps: float | None = None) -> Iterator[FrameChunk | SourceIssue]:
        """Frames are batched, because sending a small frame to the parent process costs more than resizing it."""
        import decord

        # decord ignores damage, or hangs on it, so PyAV validates the file first, and decodes a damaged one.
        with self.open() as validated:
            times = [picture.seconds for picture in validated.decode_pictures()]
            frame_pixels = validated.stream.width * validated.stream.height
        if validated.damage or not times or fps:
            yield from super().read(transform, fps)
            return
        video = decord.VideoReader(io.BytesIO(self.file.read()), num_threads=1)
        batch_size = max(1, _BATCH_PIXELS // frame_pixels)
        for first_index in range(0, len(times), batch_size):
            batch_times = times[first_index : first_index + batch_size]
            images = [video.next().asnumpy() for _ in batch_times]  # sequentially, as its seeking is inaccurate
            yield FrameChunk(
                self.name, first_index, batch_times, np.stack([transform(image_HWC) for image_HWC in images])
            )

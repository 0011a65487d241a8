"""Verifying and previewing the contents of a shard directory."""

import io

from PIL import Image, ImageDraw, ImageOps
from upath import UPath

from ..core.clips import Clips, Position
from ..core.errors import require
from ..core.shards import Manifest, read_shard_sequentially
from ..core.values import to_uint8_image

_ROWS_PER_SPLIT, _COLUMN_COUNT = 4, 10
_TILE_SIDE, _LABEL_HEIGHT = 128, 16  # in pixels


def decode_all_frames(directory: UPath, manifest: Manifest) -> int:
    """Decode every frame through the webdataset library, and return the frame count."""
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    for shard in shards:
        frame_count = sum(len(frames_THWC) for _, frames_THWC in read_shard_sequentially(directory / shard.path))
        require(
            frame_count == shard.frames,
            f"{directory / shard.path} has {frame_count} frames; the manifest says {shard.frames}.",
        )
    return sum(shard.frames for shard in shards)


def render_contact_sheet(directory: UPath, manifest: Manifest) -> bytes:
    """Return a PNG.

    Each row has consecutive frames from the middle of a segment, and the rows are spread evenly over each split.
    """
    rows = []
    for split in manifest.splits:
        clips = Clips(directory, split)
        segment_count = len(clips.segments)
        for segment_index in sorted(
            {row * segment_count // _ROWS_PER_SPLIT for row in range(_ROWS_PER_SPLIT) if segment_count}
        ):
            length = min(_COLUMN_COUNT, int(clips.lengths[segment_index]))
            start = (int(clips.lengths[segment_index]) - length) // 2
            sample = clips.segments[segment_index][0].entry.sample
            label = f"{split}: {sample.source}, from frame {sample.first_frame + start}"
            frames_THWC = to_uint8_image(
                clips.normalize_frames(clips.read(Position(segment_index, start), length).frames_THWC)
            )
            images = (Image.fromarray(frame if frame.shape[2] == 3 else frame[..., 0]) for frame in frames_THWC)
            rows.append((label, [ImageOps.contain(image, (_TILE_SIDE - 2, _TILE_SIDE - 2)) for image in images]))

    sheet = Image.new("RGB", (_COLUMN_COUNT * _TILE_SIDE, len(rows) * (_TILE_SIDE + _LABEL_HEIGHT)), "white")
    for row, (label, tiles) in enumerate(rows):
        top = row * (_TILE_SIDE + _LABEL_HEIGHT)
        ImageDraw.Draw(sheet).text((2, top + 2), label, fill="black")
        for column, tile in enumerate(tiles):
            sheet.paste(tile, (column * _TILE_SIDE + 1, top + _LABEL_HEIGHT))
    png = io.BytesIO()
    sheet.save(png, "PNG")
    return png.getvalue()

"""Large frames are stored as a tiled TIFF, so that reading a crop decodes only the tiles that it overlaps."""

import io
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

TILE_SIZE = 64
TILE_RANGE_BYTES = 8  # per tile in the tile table: its start and stop offsets, as uint32
Codec = Literal["zstd", "jpeg"]


def get_tile_range(start: int, size: int) -> range:
    return range(start // TILE_SIZE, (start + size - 1) // TILE_SIZE + 1)


def encode_tiff(frames_THWC: NDArray, jpeg_quality: int | None) -> tuple[bytes, NDArray[np.uint32]]:
    """Return a TIFF with one page per frame, and each tile's start and stop offsets in it, as `[T,rows,columns,2]`."""
    import tifffile

    frame_count, height, width, channels = frames_THWC.shape
    rows, columns = len(get_tile_range(0, height)), len(get_tile_range(0, width))
    # Zero padding would cause JPEG ringing at the frame's edges.
    padded = np.pad(frames_THWC, [(0, 0), (0, -height % TILE_SIZE), (0, -width % TILE_SIZE), (0, 0)], "edge")
    tiles_NHWC = padded.reshape(frame_count, rows, TILE_SIZE, columns, TILE_SIZE, channels).swapaxes(2, 3)
    options: dict[str, Any] = (
        {"compression": "jpeg", "compressionargs": {"level": jpeg_quality, "optimize": True}}
        if jpeg_quality
        else {"compression": "zstd", "compressionargs": {"level": 1}, "predictor": frames_THWC.dtype.kind == "u"}
    )
    tifffile.imwrite(
        file := io.BytesIO(),
        iter(tiles_NHWC.reshape(-1, TILE_SIZE, TILE_SIZE, channels)),
        shape=frames_THWC.shape,
        dtype=frames_THWC.dtype,
        tile=(TILE_SIZE, TILE_SIZE),
        photometric="rgb" if channels == 3 else "minisblack",
        planarconfig="contig" if channels > 1 else None,
        maxworkers=1,
        **options,
    )
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        tile_ranges = np.array([(page.dataoffsets, page.databytecounts) for page in tiff.pages]).cumsum(1)
    with file:  # close the buffer, which tifffile's reference cycles would keep in memory
        return file.getvalue(), tile_ranges.swapaxes(1, 2).reshape(frame_count, rows, columns, 2).astype("<u4")


def decode_tiles(rows: list[bytes], tile_ranges_RC2: NDArray, codec: Codec, dtype: str, channels: int) -> NDArray:
    """Decode a block of tiles to `[H,W,C]`. `rows` has the encoded bytes of each row of tiles."""
    import imagecodecs

    tiles = np.empty((*tile_ranges_RC2.shape[:2], TILE_SIZE, TILE_SIZE, channels), dtype)
    if codec == "jpeg":
        for row, content in enumerate(rows):
            for column, (start, stop) in enumerate((tile_ranges_RC2[row] - tile_ranges_RC2[row, 0, 0]).tolist()):
                imagecodecs.jpeg8_decode(content[start:stop], out=tiles[row, column])
    else:  # Zstandard decodes concatenated frames, so one call decodes all the tiles
        imagecodecs.zstd_decode(b"".join(rows), out=tiles.reshape(-1).view(np.uint8).data)
        if tiles.dtype.kind == "u":
            lines = tiles.reshape(-1, TILE_SIZE, channels)
            imagecodecs.delta_decode(lines, axis=1, out=lines)
    return tiles.swapaxes(1, 2).reshape(len(tiles) * TILE_SIZE, -1, channels)

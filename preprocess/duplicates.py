"""Finding sources that contain the same footage, even if it was resized, re-encoded or trimmed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from ..core.values import choose_value_range, compute_channel_ranges, normalize_values
from ..media.images import FrameTransform
from .samples import SourceFrame

_GRID_SIDE = 8  # cells per side of a thumbnail
_CELL_SIDE = 4  # pixels per side of a cell
_PROBE_COUNT = 12  # frames of a source that are searched for in the other sources
_MIN_MATCHES = 3  # probes that must match at one frame offset
_MIN_CHANGE = 2.0  # in grey levels; a smaller change may be codec noise
_MIN_SIMILARITY, _STRICT_SIMILARITY = 0.9, 0.99  # cosine similarities
_PROBE_BATCH_SIZE, _FRAME_BATCH_SIZE = 100 * _PROBE_COUNT, 2**14
_RECORD = np.dtype([("number", "<i4"), ("change", "<f4"), ("direction", "i1", _GRID_SIDE**2)])


class Signature(BaseModel):
    """A source's thumbnail differences between frames.

    Unlike the thumbnails, these differ between recordings from one fixed camera.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    source: str
    records: bytes


def record_signature(source: str, frames: Iterable[SourceFrame], signatures: list[Signature]) -> Iterator[SourceFrame]:
    """Yield `frames` unchanged, then append their signature to `signatures`."""
    transform = FrameTransform((_GRID_SIDE * _CELL_SIDE, _GRID_SIDE * _CELL_SIDE), 1)
    records = bytearray()
    previous = None
    value_range = None
    for frame in frames:
        thumbnail_HWC = transform(frame.pixels_HWC)
        if thumbnail_HWC.dtype != np.uint8:  # map the first frame's value range to [0, 255]
            value_range = value_range or choose_value_range(compute_channel_ranges(thumbnail_HWC))
            thumbnail_HWC = 255 * np.nan_to_num(normalize_values(thumbnail_HWC, value_range), nan=0)
        current = thumbnail_HWC.reshape(_GRID_SIDE, _CELL_SIDE, _GRID_SIDE, _CELL_SIDE, -1).mean((1, 3, 4)).ravel()
        current -= current.mean()  # otherwise all fades would match each other
        if previous is not None and (change := np.linalg.norm(current - previous)) > _MIN_CHANGE / 2:
            records += np.array((frame.number, change, np.rint(127 * (current - previous) / change)), _RECORD).tobytes()
        previous = current
        yield frame
    signatures.append(Signature(source=source, records=bytes(records)))


def group_duplicate_sources(signatures: Iterable[Signature]) -> list[list[str]]:
    """Return groups of source names. Two sources are linked if about a quarter or more of one is in the other."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    parts = defaultdict(list)
    for signature in signatures:
        parts[signature.source].append(signature.records)
    names, records = list(parts), [np.frombuffer(b"".join(chunks), _RECORD) for chunks in parts.values()]
    if len(names) < 2:
        return []
    pairs = np.array(list(_find_overlapping_pairs(records)), int).reshape(-1, 2)
    adjacency = coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(names), len(names)))
    groups = defaultdict(list)
    for name, label in zip(names, connected_components(adjacency, directed=False)[1].tolist(), strict=True):
        groups[label].append(name)
    return [group for group in groups.values() if len(group) > 1]


def _select_probes(records: NDArray) -> NDArray:
    """Return the record with the largest change from each of `_PROBE_COUNT` equal spans of a source."""
    changing_records = records[records["change"] > _MIN_CHANGE]
    spans = [span for span in np.array_split(np.arange(len(changing_records)), _PROBE_COUNT) if len(span)]
    return changing_records[[span[changing_records["change"][span].argmax()] for span in spans]]


def _find_overlapping_pairs(records: list[NDArray]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of sources in which several probes match at the same frame offset."""
    frames = np.concatenate(records)
    source_indices = np.repeat(range(len(records)), list(map(len, records)))
    for batch_start in range(0, len(records), _PROBE_BATCH_SIZE // _PROBE_COUNT):
        source_probes = [
            _select_probes(source_records)
            for source_records in records[batch_start : batch_start + _PROBE_BATCH_SIZE // _PROBE_COUNT]
        ]
        counts_S = np.array([len(source_records) for source_records in source_probes])
        probes = np.concatenate(source_probes)
        query_indices = np.repeat(range(len(source_probes)), counts_S)
        matches = []
        # A source with too few probes to vote on an offset needs the stricter threshold.
        thresholds_P = 127**2 * np.where(
            counts_S[query_indices] < _PROBE_COUNT, _STRICT_SIMILARITY, _MIN_SIMILARITY
        ).astype(np.float32)
        for start in range(0, len(frames), _FRAME_BATCH_SIZE):
            directions_ND = frames["direction"][start : start + _FRAME_BATCH_SIZE].astype(np.float32)
            probe, frame = np.nonzero(probes["direction"].astype(np.float32) @ directions_ND.T > thresholds_P[:, None])
            offsets = frames["number"][start + frame] - probes["number"][probe]
            matches.append(np.stack([query_indices[probe], source_indices[start + frame], offsets], 1))
        if matches:
            candidates, votes = np.unique(np.concatenate(matches), axis=0, return_counts=True)
            accepted = candidates[votes >= np.minimum(counts_S[candidates[:, 0]], _MIN_MATCHES)]
            for query, reference, offset in accepted.tolist():
                if batch_start + query != reference and _verify_overlap(
                    records[batch_start + query], records[reference], offset
                ):
                    yield batch_start + query, reference


def _verify_overlap(query: NDArray, reference: NDArray, offset: int) -> bool:
    """Verify the frames between the probes, since a few probes can match by chance in long, low-detail footage."""
    changing_records = query[query["change"] > _MIN_CHANGE]
    _, query_indices, reference_indices = np.intersect1d(
        changing_records["number"] + offset, reference["number"], return_indices=True
    )
    similarity_T = (
        changing_records["direction"][query_indices].astype(np.float32) * reference["direction"][reference_indices]
    ).sum(1) / 127**2
    return bool((similarity_T > _MIN_SIMILARITY).sum() >= len(changing_records) / 10)

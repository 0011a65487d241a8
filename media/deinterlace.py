"""Deinterlacing, with FFmpeg's bwdif: one progressive frame for each interlaced one."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import groupby
from typing import Any

import av
import av.filter
from av.error import BlockingIOError as FilterNeedsInputError
from av.error import EOFError as FilterEndedError


def drain_filter_graph(graph: av.filter.Graph) -> Iterator[Any]:
    with suppress(FilterNeedsInputError, FilterEndedError):
        while True:
            yield graph.pull()


def deinterlace_frames[T](frames: Iterable[tuple[av.VideoFrame, T]]) -> Iterator[tuple[av.VideoFrame, T]]:
    """Each frame is paired with the caller's metadata, which is returned with the deinterlaced frame."""
    for (width, height, _), same_format_frames in groupby(
        frames, lambda pair: (pair[0].width, pair[0].height, pair[0].format.name)
    ):
        graph, pending_metadata = None, deque()
        for index, (frame, metadata) in enumerate(same_format_frames):
            if graph is None and frame.interlaced_frame and min(width, height) >= 8:
                graph = av.filter.Graph()
                source = graph.add_buffer(width=width, height=height, format=frame.format, time_base=Fraction(1))
                graph.link_nodes(
                    source, graph.add("bwdif", "send_frame:deint=interlaced"), graph.add("buffersink")
                ).configure()
            if graph is None:
                yield frame, metadata
                continue
            frame.pts = index
            pending_metadata.append(metadata)
            graph.push(frame)
            yield from ((filtered_frame, pending_metadata.popleft()) for filtered_frame in drain_filter_graph(graph))
        if graph:
            graph.push(None)
            yield from ((filtered_frame, pending_metadata.popleft()) for filtered_frame in drain_filter_graph(graph))

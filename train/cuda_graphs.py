"""Replaying a whole training step as a CUDA graph, so that the GPU does not wait for Python to launch each kernel."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..core.events import Notice, Report
from ..models.network import Batch

type LossTerms = dict[str, Tensor]

# Eager steps before each capture. They allocate the optimiser's state, compile the blocks and autotune the kernels.
_WARMUP_STEPS = 2
# Graphs hold their activations in a private pool, and eager steps and validation need as much memory beside it.
_MAX_MEMORY_FRACTION = 0.45


@dataclass
class _StaticStep:
    """The step for one set of batch shapes. A replay reads `batch` and overwrites `terms`."""

    batch: Batch
    eager_step_count: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    terms: LossTerms = field(default_factory=dict)


class GraphedStep:
    """Runs `step` through one graph for each set of batch shapes, or eagerly after a failed capture.

    `step` must take all that varies between steps from its batch or from tensors that are updated in place. `reset`
    discards the Python-side state of a step whose capture was aborted; none of its kernels has run.
    """

    def __init__(
        self, step: Callable[[Batch], LossTerms], reset: Callable[[], None], device: torch.device, report: Report
    ) -> None:
        self.step, self.reset, self.device, self.report = step, reset, device, report
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()  # shared: only one graph runs at a time
        self.static_steps: dict[tuple, _StaticStep] = {}
        self.is_enabled = True
        torch.cuda.reset_peak_memory_stats(device)

    def __call__(self, batch: Batch) -> LossTerms:
        if not self.is_enabled:
            return self.step(batch)
        static = self._load_batch(batch)
        if static.eager_step_count < _WARMUP_STEPS:
            static.eager_step_count += 1
            with self._use_capture_stream():
                return self.step(static.batch)
        if static.graph is None and (reason := self._try_capture(static)):
            self.report(Notice(f"This stage continues without CUDA graphs, which is slower: {reason}"))
            self.is_enabled = False
            self.static_steps.clear()
            return self.step(batch)
        assert static.graph
        static.graph.replay()
        return {name: term.clone() for name, term in static.terms.items()}

    def _load_batch(self, batch: Batch) -> _StaticStep:
        key = tuple(value.shape if isinstance(value, Tensor) else value for value in batch)
        if key not in self.static_steps:
            self.static_steps[key] = _StaticStep(batch.map_tensors(torch.empty_like))
        for buffer, value in zip(self.static_steps[key].batch, batch, strict=True):
            if isinstance(buffer, Tensor) and isinstance(value, Tensor):
                buffer.copy_(value)
        return self.static_steps[key]

    def _try_capture(self, static: _StaticStep) -> str | None:
        """Returns the reason for a failure."""
        fraction = torch.cuda.max_memory_allocated(self.device) / torch.cuda.mem_get_info(self.device)[1]
        if fraction > _MAX_MEMORY_FRACTION:
            return f"a step uses {fraction:.0%} of the GPU's memory, and the limit is {_MAX_MEMORY_FRACTION:.0%}."
        generator = torch.cuda.default_generators[self.stream.device_index]
        graph, generator_state = torch.cuda.CUDAGraph(), generator.clone_state()
        try:
            with (
                self._use_capture_stream(),
                # thread_local: the loader pins memory on another thread.
                torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"),
                _forbid_synchronization(),
            ):
                static.terms = self.step(static.batch)
        except RuntimeError as error:
            generator.graphsafe_set_state(generator_state)  # an aborted capture leaves the old state in capture mode
            self.reset()
            return str(error).strip().partition("\n")[0]
        static.graph = graph
        return None

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        self.stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.stream):
            yield
        torch.cuda.current_stream(self.device).wait_stream(self.stream)


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Makes a host read raise in torch, before it invalidates the capture in the driver."""
    with warnings.catch_warnings(action="ignore"):  # the mode is announced as a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")

"""Iterator utilities: lookahead, prefetching and background writing."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager


def iterate_with_lookahead[T](items: Iterable[T], count: int) -> Iterator[list[T]]:
    """Yield a list of each item and up to `count` following items."""
    window: deque[T] = deque()
    for item in items:
        window.append(item)
        if len(window) > count:
            yield list(window)
            window.popleft()
    while window:
        yield list(window)
        window.popleft()


def map_ahead[A, T](function: Callable[[A], T], items: Iterable[A], thread_count: int) -> Iterator[T]:
    """A lazy `map` on `thread_count` threads, with that many results prefetched. With 0, it runs in this thread."""
    if not thread_count:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=thread_count)


@contextmanager
def prefetch_items[T](items: Iterator[T], count: int) -> Iterator[Iterator[T]]:
    """Prefetch up to `count` items in a background thread. No item may be None."""
    with ThreadPoolExecutor(1) as pool:
        futures = deque(pool.submit(next, items, None) for _ in range(count))

        def iterate_results() -> Iterator[T]:
            while (item := futures.popleft().result()) is not None:
                futures.append(pool.submit(next, items, None))
                yield item

        yield iterate_results()


@contextmanager
def start_background_writer(count: int) -> Iterator[Callable[[Callable[[], object]], None]]:
    """Yield a function that submits jobs to one background thread. It blocks while over `count` jobs are pending."""
    pending: deque[Future[object]] = deque()
    with ThreadPoolExecutor(1) as pool:

        def submit(job: Callable[[], object]) -> None:
            pending.append(pool.submit(job))
            if len(pending) > count:
                pending.popleft().result()

        yield submit
        for job in pending:
            job.result()

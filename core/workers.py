"""Ray actors that each build one function, such as a loaded model, and then apply it to many jobs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple


class Pool(NamedTuple):
    workers: int
    options: dict[str, Any]  # Ray actor options for each worker


class _Worker:
    def __init__(self, build_function: Callable[[], Callable[[Any], Any]]) -> None:
        self.build_function, self.function = build_function, None

    def run(self, job: object) -> Any:
        # Not in the constructor, whose errors Ray reports only as a dead actor.
        self.function = self.function or self.build_function()
        return self.function(job)


def start_actors(pool: Pool, build_function: Callable[[], Callable[[Any], Any]]) -> list[Any]:
    """`actor.run.remote(job)` runs a job. An actor that dies is restarted, and its job is retried."""
    import ray

    actor_class: Any = ray.remote(_Worker).options(**pool.options, max_restarts=-1, max_task_retries=3)
    reference = ray.put(build_function)
    return [actor_class.remote(reference) for _ in range(pool.workers)]


def map_on_actors[J, R](pool: Pool, build_function: Callable[[], Callable[[J], R]], jobs: Sequence[J]) -> Iterator[R]:
    """Yield the results in the order of `jobs`."""
    from ray.util.actor_pool import ActorPool

    actors = start_actors(pool._replace(workers=min(pool.workers, len(jobs))), build_function)
    yield from ActorPool(actors).map(lambda actor, job: actor.run.remote(job), list(jobs))  # pyright: ignore

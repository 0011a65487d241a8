"""Task names, and the frame indices that they select."""

import numpy as np
import pytest
from framecast.core.errors import UserError
from framecast.evaluate.tasks import parse_task
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("name", "context", "targets"),
    [
        ("predict-2-3", [0, 1], [2, 3, 4]),
        ("interpolate-2-3-1", [0, 1, 5], [2, 3, 4]),
        ("rewind-2-3", [3, 4], [0, 1, 2]),
        ("sparse-7", [0, 8, 16, 24], list(range(9, 16))),
        ("halves-5", [0, 2, 4, 6, 8], [1, 3, 5, 7]),
    ],
)
def test_tasks_select_the_expected_indices(name, context, targets):
    assert [part.tolist() for part in parse_task(name).select_indices(np.random.default_rng())] == [context, targets]


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 99))
def test_complete_uses_every_frame_once(context_count, target_count, seed):
    context, targets = parse_task(f"complete-{context_count}-{target_count}").select_indices(
        np.random.default_rng(seed)
    )
    assert len(context) == context_count and sorted([*context, *targets]) == list(range(context_count + target_count))


@given(
    st.text() | st.from_regex(r"(predict|interpolate|rewind|complete|sparse|halves)(-[0-9]{1,2}){0,4}", fullmatch=True)
)
def test_any_text_parses_to_a_valid_task_or_raises_a_user_error(name):
    try:
        task = parse_task(name)
    except UserError as error:
        assert name in str(error)
    else:
        assert task.context_indices and task.targets and not set(task.context_indices) & set(task.targets)

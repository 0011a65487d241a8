"""Mapping a function over an iterator with prefetching."""

from itertools import count

import pytest
from framecast.core.streams import map_ahead


@pytest.mark.parametrize("thread_count", [0, 1, 3])
def test_map_ahead_keeps_the_order(thread_count):
    assert list(map_ahead(str, range(5), thread_count)) == ["0", "1", "2", "3", "4"]


@pytest.mark.parametrize("thread_count", [0, 1, 3])
def test_map_ahead_prefetches_one_item_per_thread(thread_count):
    items = count()
    assert next(map_ahead(str, items, thread_count)) == "0"
    assert next(items) == thread_count + 1

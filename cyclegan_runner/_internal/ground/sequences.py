"""Helpers for sequences: picking evenly, reading ahead and grouping."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def spread_over(items: Sequence[T], limit: int) -> list[T]:
    """Returns at most `limit` of the items, evenly spread."""
    count = min(len(items), limit)
    return [items[index * len(items) // count] for index in range(count)]


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Yields the items, while a thread makes the next one during the caller's work. No item may be None."""
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(next, items, None)
            yield item


def in_groups(items: list[int], size: int) -> list[list[int]]:
    return [items[first : first + size] for first in range(0, len(items), size)]

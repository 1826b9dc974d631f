"""Picks from sequences and walks through them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def spread_over(items: Sequence[T], limit: int) -> list[T]:
    """At most `limit` of the items, evenly spread."""
    count = min(len(items), limit)
    return [items[index * len(items) // count] for index in range(count)]


# Lets the making of items overlap with their use.
def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """A thread makes the next item while the caller works on this one. No item may be None."""
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(next, items, None)
            yield item


def in_groups(items: list[int], size: int) -> list[list[int]]:
    return [items[first : first + size] for first in range(0, len(items), size)]

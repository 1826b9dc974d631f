"""Picks a few of many items, the same ones every time."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def spread_over(items: Sequence[T], limit: int) -> list[T]:
    """At most `limit` of the items, evenly spread."""
    count = min(len(items), limit)
    return [items[index * len(items) // count] for index in range(count)]

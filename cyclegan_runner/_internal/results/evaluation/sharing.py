"""Shares scoring out among the ranks, and times it."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cyclegan_runner._internal.ground.log.console import with_progress
from cyclegan_runner._internal.services.cluster.cluster import Cluster

T = TypeVar("T")


def shared(cluster: Cluster, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Maps a function over the items, with each rank doing its share. All ranks get all results."""
    own = items[cluster.rank :: cluster.size]
    shares = cluster.gather([function(item) for item in with_progress(own, len(own), "Scoring")])
    return [shares[index % cluster.size][index // cluster.size] for index in range(len(items))]


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began

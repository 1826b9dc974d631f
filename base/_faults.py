"""Errors between steps. They leave the weights intact, so they are held back until all ranks have saved."""

import contextlib
import time
from collections.abc import Callable, Iterator

from cyclegan_runner._internal.ground.log.console import duration, log
from cyclegan_runner._internal.ground.run_errors import HangError, OtherRankError, is_outage
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner.base._prefetch import Feed
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.utils.errors import RunError

_OTHER_RANK = "Another rank has failed."


class Faults:
    """Keeps this rank's first error between steps, and waits for data that is out of reach."""

    def __init__(self, cluster: Cluster) -> None:
        self.first: Exception | None = None
        self.report: Callable[[Exception], None] = lambda error: None
        """Called with the first error at once, so that it is reported even if the save never happens."""
        self._cluster = cluster

    @contextlib.contextmanager
    def held_back(self) -> Iterator[None]:
        """Catches the block's error, and keeps it for `raise_first`."""
        try:
            yield
        except HangError:
            raise
        except Exception as error:
            if self.first is None:
                self.first = error
                self.report(error)

    def are_on_any_rank(self) -> bool:
        """Whether any rank holds an error back. All ranks call it together."""
        return bool(self._cluster.maximum([int(self.first is not None)])[0])

    def raise_first(self) -> None:
        raise self.first or OtherRankError(_OTHER_RANK)

    def data_is_away(self, feed: Feed, progress: Progress) -> bool:
        """Whether the next step's samples are out of reach. Any other error in reading them is held back."""
        with self.held_back():
            if (problem := feed.problem_with(progress)) and not is_outage(problem):
                raise problem
            return problem is not None
        return False

    def wait_for_data(self, feed: Feed, progress: Progress, seconds: float, is_stopping: Callable[[], bool]) -> None:
        """Waits until every rank can read its samples, or one is asked to stop. All ranks call it together."""
        began, has_warned = time.monotonic(), False
        while True:
            problem, waited = feed.problem_with(progress), time.monotonic() - began
            if problem and not has_warned:
                has_warned = True
                log.warning("the data is out of reach (%s). Saved; waiting up to %s.", problem, duration(seconds))
            away, late, stop = self._cluster.maximum([int(bool(problem)), int(waited > seconds), int(is_stopping())])
            if not away:
                log.info("The data is back, after %s.", duration(waited))
            if stop or not away:
                return
            if late and problem:
                raise RunError(f"The data has been out of reach for {duration(waited)}: {problem}")
            if late:
                raise OtherRankError(_OTHER_RANK)
            time.sleep(0.5)

"""Which failures are restarted, and after how long."""

import itertools

import pytest

from cyclegan_runner._internal.running.supervisor.policy import Policy
from cyclegan_runner._internal.running.watchdog.causes import LAUNCHER_DIED, describe_error
from cyclegan_runner._internal.running.watchdog.messages import Conclusion, Died, Failure, Rank, Stopping
from cyclegan_runner._internal.running.watchdog.rank_states import RankStates
from cyclegan_runner.utils.errors import UsageError


def failure(step, cause="ValueError: at 0x7f1", **flags):
    return Conclusion("failed", Rank(0, step=step), failure=Failure(cause, **flags))


def test_waits_grow_only_while_no_checkpoint_appears():
    policy = Policy(99)
    saved = [None, None, None, 5, 5, 9, *[9] * 7]
    waits = [policy.restart(failure(0, from_outside=True), step) for step in saved]
    assert waits == [1, 2, 4, 1, 2, 1, 2, 4, 8, 16, 30, 30, 30]


@pytest.mark.parametrize(
    ("saved", "second", "is_restarted"),
    [
        (5, failure(7, "ValueError: at 0x7e9"), False),
        (7, failure(8), False),
        (5, failure(8), True),
        (7, failure(9), True),
        (7, failure(7, "KeyError"), True),
        (7, failure(7, from_outside=True), True),
        (7, failure(50, "another", is_final=True), False),
    ],
)
def test_what_follows_an_error_at_step_7(saved, second, is_restarted):
    policy = Policy(3)
    assert policy.objection(failure(7)) is None
    policy.restart(failure(7), saved)
    assert (policy.objection(second) is None) == is_restarted


def test_restarts_run_out_and_a_mistake_is_final():
    policy, kill = Policy(1), failure(1, from_outside=True)
    policy.restart(kill, None)
    assert "used up" in policy.objection(kill) and "used up" in Policy(0).objection(kill)
    assert describe_error(UsageError("x"), 1).is_final and not describe_error(OSError("x"), 1).is_final


@pytest.mark.parametrize(
    ("fate_of_rank_1", "is_lost"),
    [([], True), (["died"], True), ([LAUNCHER_DIED], True), (["SIGTERM"], False), (["SIGTERM", "died"], False)],
)
def test_a_launcher_s_sigterm_after_a_kill_is_no_request_in_any_order(fate_of_rank_1, is_lost):
    for fates in itertools.permutations([(0, ["SIGTERM", "died"]), (1, fate_of_rank_1)]):
        states = RankStates(size=2, local_size=2)
        for rank, fate in ((rank, fate) for rank, each in fates for fate in each):
            states.record(Died(rank, Failure("")) if fate == "died" else Stopping(rank, fate), 0)
        assert (states.conclusion(0).state == "failed" or states.has_lost_a_process) == is_lost

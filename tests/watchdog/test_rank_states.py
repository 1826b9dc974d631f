"""The watchdog's judgement, on a clock of the test's own."""

import pytest

from cyclegan_runner._internal.ground.activity import CALLBACKS, FIRST_STEP, STEP, WAITING
from cyclegan_runner._internal.running.watchdog.rank_states import RankStates


def states_of(*activities):
    states = RankStates()
    for rank, activity in enumerate(activities):
        for event in (
            {"kind": "hello", "host": "h", "pid": 1, "name": "run", "size": 2, "local_size": 2},
            {"kind": "opened", "name": "run", "stall_seconds": 60},
            {"kind": "beat", "step": 5, "epoch": 1, "seconds_left": None, **activity._asdict()},
        ):
            states.record({"rank": rank, **event}, now=0)
    return states


def test_the_rank_that_the_others_wait_for_is_named():
    states = states_of(WAITING, CALLBACKS)
    assert states.verdict(59) is None and states.verdict(61).rank.number == 1


def test_slow_work_on_one_rank_excuses_all_for_two_hours():
    states = states_of(FIRST_STEP, STEP)
    assert states.verdict(7000) is None and states.verdict(7300).hung


def test_time_in_which_the_whole_job_was_suspended_does_not_count():
    states = states_of(STEP, STEP)
    states.excuse(3600)
    assert states.verdict(3630) is None and states.verdict(3661).hung


@pytest.mark.parametrize("echo_first", [True, False])
def test_the_cause_wins_over_its_echo(echo_first):
    states = states_of(STEP, STEP)
    echo = {
        "kind": "end",
        "rank": 0,
        "state": "failed",
        "cause": "peer",
        "stack": "",
        "is_mistake": False,
        "is_final": False,
        "echo": True,
    }
    death = {"kind": "died", "rank": 1, "cause": "killed"}
    for event in (echo, death) if echo_first else (death, echo):
        states.record(event, now=1)
    assert states.verdict(2).cause == "killed"

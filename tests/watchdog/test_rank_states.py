"""The watchdog's judgement, on a clock of the test's own."""

import pytest

from cyclegan_runner._internal.ground.activity import CALLBACKS, FIRST_STEP, STEP, WAITING
from cyclegan_runner._internal.running.watchdog.messages import (
    Beat,
    Conclusion,
    Died,
    End,
    Ended,
    Failure,
    Hello,
    Opened,
    Opening,
    Rank,
    parse,
)
from cyclegan_runner._internal.running.watchdog.rank_states import RankStates
from cyclegan_runner._internal.services.runs.status import Status


def states_of(*activities):
    states = RankStates()
    for rank, activity in enumerate(activities):
        opening = Opening("run", False, "run", Status(), {}, began=0, stall_seconds=60, message="")
        for event in (Hello(rank, "run", 2, 2), Opened(rank, opening), Beat(rank, *activity, step=5, epoch=1)):
            states.record(parse(event.line()), now=0)
    return states


def test_the_rank_that_the_others_wait_for_is_named():
    states = states_of(WAITING, CALLBACKS)
    assert states.conclusion(59) is None and states.conclusion(61).rank.number == 1


def test_slow_work_on_one_rank_excuses_all_for_two_hours():
    states = states_of(FIRST_STEP, STEP)
    assert states.conclusion(7000) is None and states.conclusion(7300).hung


def test_time_in_which_the_whole_job_was_suspended_does_not_count():
    states = states_of(STEP, STEP)
    states.excuse(3600)
    assert states.conclusion(3630) is None and states.conclusion(3661).hung


@pytest.mark.parametrize("echo_first", [True, False])
def test_the_cause_wins_over_its_echo(echo_first):
    states = states_of(STEP, STEP)
    echo, death = End(0, "failed", failure=Failure("peer", is_echo=True)), Died(1, Failure("killed"))
    for event in (echo, death) if echo_first else (death, echo):
        states.record(event, now=1)
    assert states.conclusion(2).failure.cause == "killed"


def test_a_message_survives_the_wire_whole_and_other_lines_are_refused():
    opening = Opening("é", True, "folder \udc80", Status(ranks=[{"pid": 1}]), {"saved": "a\nb"}, 1.5, 60, "started")
    ended = Ended(
        Conclusion("failed", Rank(1, step=3), failure=Failure("x", is_final=True)), "é", 2, opening, True, False
    )
    assert parse(ended.line()) == ended and ended.line().count(b"\n") == 1
    for line in (b"", b"{}", b"3", b'["Nothing", {}]', b'["Beat", {"rank": "one"}]', b"[[], {}]"):
        with pytest.raises(ValueError, match=r"."):
            parse(line)

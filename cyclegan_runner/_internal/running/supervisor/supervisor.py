"""The loop: start the launch, wait for its watchdog's conclusion, and then restart it or report the end."""

import contextlib
import signal
import time
from collections.abc import Callable
from dataclasses import replace

from cyclegan_runner._internal.ground.log.console import duration, log
from cyclegan_runner._internal.ground.system.processes import handle_signals, set_title
from cyclegan_runner._internal.running.supervisor.attempt import Attempt
from cyclegan_runner._internal.running.supervisor.policy import Policy
from cyclegan_runner._internal.running.supervisor.supervised_run import SupervisedRun
from cyclegan_runner._internal.running.watchdog.messages import (
    Claimed,
    Conclusion,
    Ended,
    Failure,
    Message,
    Supervision,
)

_TICK_SECONDS = 0.5
_EXIT_SECONDS = 10  # For a launch's processes to end by themselves, after its conclusion.


class Supervisor:
    """Runs a command that trains, and runs it again after a failure, up to `restarts` times."""

    def __init__(self, command: list[str], restarts: int, words: list[str]) -> None:
        """`words` go in front of the launch's own, in the command that resumes the run."""
        self.run = SupervisedRun()
        self.on_tick: Callable[[], None] = lambda: None
        self._command, self._words, self._policy = command, words, Policy(restarts)
        self._began, self._next_tick = time.time(), 0.0
        self._signals: list[str] = []
        self._has_passed_signal_on = self._has_claimed = self._has_lost_a_process = False
        self._conclusion: Conclusion | None = None

    def supervise(self) -> int:
        """Runs and restarts the command until the run has ended, and returns the exit status."""
        handle_signals(lambda number: self._signals.append(signal.Signals(number).name))
        while True:
            self._conclusion, self._has_claimed, self._has_lost_a_process = None, False, False
            with contextlib.closing(Attempt(self._command, self._answer)) as attempt:
                conclusion = self._await_conclusion(attempt)
                objection = self._objection(conclusion) if conclusion.state == "failed" else None
                if conclusion.state != "failed" or objection:
                    return self._close(attempt, conclusion, objection)
                self._has_claimed = False
                attempt.wait(_EXIT_SECONDS)
                attempt.kill()
                if reason := self._wait_to_restart(conclusion):
                    return self._close(attempt, Conclusion("stopped", conclusion.rank, reason, orderly=True), None)
                if self.run.is_lost:
                    return self._close(attempt, conclusion, self._objection(conclusion))

    def _answer(self, request: Message) -> Supervision | None:
        """Answers a message from the launch, or returns None to decline.

        If the command trains several runs, only the first is supervised.
        """
        if isinstance(request, Ended) and self._conclusion:
            # Decline a later run's conclusion. A second one for this run is only another watchdog repeating it.
            if request.opening not in (None, self.run.states.opening):
                return None
        elif isinstance(request, Ended):
            self.run.ended(request)
            self._conclusion, self._has_lost_a_process = request.conclusion, request.has_lost_a_process
        elif self._conclusion or self._has_claimed:
            return None
        elif isinstance(request, Claimed):
            self._has_claimed = True
            self.run.claimed(request.opening, request.restart)
            set_title(f"{self.run.states.name} supervisor")
        return Supervision(self.run.restart, self._policy.restarts, self._began, self._words)

    def _await_conclusion(self, attempt: Attempt) -> Conclusion:
        while self._conclusion is None and attempt.may_still_report():
            attempt.serve()
            self._tick()
            self._pass_signals_on(attempt)
        conclusion = self._conclusion = self._conclusion or attempt.conclusion_without_report(
            self.run.restart is not None
        )
        if self._signals and conclusion.failure.from_outside:
            return Conclusion("stopped", conclusion.rank, self._signals[0])
        was_killed = self._has_lost_a_process or attempt.was_killed
        if conclusion.state == "stopped" and was_killed and not self._reason_to_stop():
            failure = Failure("The launcher or one of its ranks was killed.", from_outside=True)
            return Conclusion("failed", conclusion.rank, failure=failure)
        return conclusion

    def _pass_signals_on(self, attempt: Attempt) -> None:
        if self._signals.count("SIGINT") > 1:
            attempt.kill()
        elif self._signals and not self._has_passed_signal_on:
            self._has_passed_signal_on = True
            with contextlib.suppress(OSError):
                if self._has_claimed and (folder := self.run.folder):
                    folder.ask_to_stop(self._signals[0])  # A signal would leave no time to save under mpirun.
                    return log.info("%s: saving and stopping after this step.", self._signals[0])
            attempt.terminate()

    def _reason_to_stop(self) -> str | None:
        return self._signals[0] if self._signals else folder.reason_to_stop() if (folder := self.run.folder) else None

    def _objection(self, failure: Conclusion) -> str | None:
        if self.run.is_lost:
            return "its folder has been renamed, deleted or taken over"
        return "it was asked to stop" if self._reason_to_stop() else self._policy.objection(failure)

    def _wait_to_restart(self, failure: Conclusion) -> str | None:
        """Announces a restart and waits until it is due. Returns the reason, if the run is asked to stop meanwhile."""
        saved_step = self.run.saved_step()
        seconds = self._policy.restart(failure, saved_step)
        count = f"restart {self._policy.restarts} of {self._policy.allowed}, in {duration(seconds)}"
        self.run.tell_of_restart(failure, saved_step, count)
        deadline = time.monotonic() + seconds
        while not (reason := self._reason_to_stop()) and time.monotonic() < deadline:
            self._tick()
            time.sleep(0.1)
        return reason

    def _tick(self) -> None:
        if time.monotonic() >= self._next_tick:
            self._next_tick = time.monotonic() + _TICK_SECONDS
            self.run.keep_alive(is_between_launches=not self._has_claimed)
            self.on_tick()

    def _close(self, attempt: Attempt, conclusion: Conclusion, objection: str | None) -> int:
        has_trained = self.run.restart is not None
        if conclusion.state == "idle" and has_trained:  # A restart has found nothing to do, or the folder in use.
            conclusion = replace(conclusion, state="failed", failure=Failure("The restart ended without training."))
        failure = conclusion.failure
        # A mistake in the flags, say, which the launch has printed before it had a watchdog.
        is_printed_mistake = failure.is_mistake and failure.from_outside and not has_trained
        if conclusion.state != "idle" and not is_printed_mistake:
            self.run.close(conclusion, self._policy.restarts, objection)
        while attempt.exit_status is None and conclusion.state != "failed" and not self._signals:
            attempt.serve()  # The command may be a program that goes on after its first run.
        attempt.wait(_EXIT_SECONDS)
        if conclusion.state == "failed":
            attempt.kill()
            unreported = f"{failure.cause} " if failure.from_outside else ""
            log.error("%sNot restarted: %s.", unreported, objection or "it did not train")
        self.run.finish()
        if conclusion.state == "idle":
            return 2 if attempt.exit_status else 0  # The folder was in use, or the run had finished.
        return 0 if conclusion.state != "failed" else 2 if failure.is_mistake and not has_trained else 1

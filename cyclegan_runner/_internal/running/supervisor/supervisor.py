"""The loop: start the launch, wait for its watchdog's verdict, and then restart it or report the end."""

import contextlib
import dataclasses
import signal
import time
from collections.abc import Callable

from setproctitle import setproctitle

from cyclegan_runner._internal.ground.log.console import duration, log
from cyclegan_runner._internal.running.supervisor.attempt import Attempt
from cyclegan_runner._internal.running.supervisor.policy import Policy
from cyclegan_runner._internal.running.supervisor.supervised_run import SupervisedRun
from cyclegan_runner._internal.running.watchdog.rank_states import Event, Rank, Verdict
from cyclegan_runner._internal.running.watchdog.signals import STOP_SIGNALS

_TICK_SECONDS = 0.5
_EXIT_SECONDS = 10  # For a launch's processes to end by themselves, after its verdict.


class Supervisor:
    def __init__(self, command: list[str], restarts: int, words: list[str]) -> None:
        """`words` go in front of the launch's own, in the command that resumes the run."""
        self.run = SupervisedRun()
        self.on_tick: Callable[[], None] = lambda: None
        self._command, self._words, self._policy = command, words, Policy(restarts)
        self._began, self._next_tick = time.time(), 0.0
        self._signals: list[str] = []
        self._has_passed_signal_on = self._has_claimed = self._has_lost_a_process = False
        self._verdict: Verdict | None = None

    def supervise(self) -> int:
        """Returns the exit status."""
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Respects nohup.
                signal.signal(number, lambda number, _: self._signals.append(signal.Signals(number).name))
        while True:
            self._verdict, self._has_claimed, self._has_lost_a_process = None, False, False
            with contextlib.closing(Attempt(self._command, self._answer)) as attempt:
                verdict = self._await_verdict(attempt)
                objection = self._objection(verdict) if verdict.state == "failed" else None
                if verdict.state != "failed" or objection:
                    return self._close(attempt, verdict, objection)
                self._has_claimed = False
                attempt.wait(_EXIT_SECONDS)
                attempt.kill()
                if reason := self._wait_to_restart(verdict):
                    return self._close(attempt, Verdict("stopped", verdict.rank, reason, orderly=True), None)
                if self.run.is_lost:
                    return self._close(attempt, verdict, self._objection(verdict))

    def _answer(self, request: Event) -> Event | None:
        """None leaves the asker to itself. That is for a program's later runs: only its first is supervised."""
        if request["kind"] == "ended" and self._verdict:  # From the watchdog that has replaced a killed one?
            return {} if request["opening"] in (None, self.run.states.opening) else None
        if request["kind"] == "ended":
            self.run.ended(request)
            self._verdict = Verdict(**request["verdict"] | {"rank": Rank(**request["verdict"]["rank"])})
            self._has_lost_a_process = request["has_lost_a_process"]
            return {}
        if self._verdict or self._has_claimed:
            return None
        if request["kind"] == "claimed":
            self._has_claimed = True
            self.run.claimed(request["opening"], request["run"])
            setproctitle(f"{self.run.states.name} supervisor")
        return {"run": self.run.again, "restarts": self._policy.restarts, "began": self._began, "words": self._words}

    def _await_verdict(self, attempt: Attempt) -> Verdict:
        while self._verdict is None and attempt.may_still_report():
            attempt.serve()
            self._tick()
            self._pass_signals_on(attempt)
        verdict = self._verdict = self._verdict or attempt.verdict_without_report(self.run.again is not None)
        if self._signals and verdict.from_outside:
            return Verdict("stopped", verdict.rank, self._signals[0])
        if (
            verdict.state == "stopped"
            and not self._reason_to_stop()
            and (self._has_lost_a_process or attempt.was_killed)
        ):
            return Verdict(
                "failed", verdict.rank, cause="The launcher or one of its ranks was killed.", from_outside=True
            )
        return verdict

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

    def _objection(self, failure: Verdict) -> str | None:
        if self.run.is_lost:
            return "its folder has been renamed, deleted or taken over"
        return "it was asked to stop" if self._reason_to_stop() else self._policy.objection(failure)

    def _wait_to_restart(self, failure: Verdict) -> str | None:
        """Returns the reason, if the run is asked to stop meanwhile."""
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

    def _close(self, attempt: Attempt, verdict: Verdict, objection: str | None) -> int:
        has_trained = self.run.again is not None
        if verdict.state == "idle" and has_trained:  # A restart has found nothing to do, or the folder in use.
            verdict = dataclasses.replace(verdict, state="failed", cause="The restart ended without training.")
        is_printed_mistake = verdict.is_mistake and verdict.from_outside and not has_trained  # As in the flags.
        if verdict.state != "idle" and not is_printed_mistake:
            self.run.close(verdict, self._policy.restarts, objection)
        while attempt.exit_status is None and verdict.state != "failed" and not self._signals:
            attempt.serve()  # A program may have more to do.
        attempt.wait(_EXIT_SECONDS)
        if verdict.state == "failed":
            attempt.kill()
            log.error(
                "%s", f"{verdict.cause} " * verdict.from_outside + f"Not restarted: {objection or 'it did not train'}."
            )
        self.run.finish()
        if verdict.state == "idle":
            return 2 if attempt.exit_status else 0  # The folder was in use, or the run had finished.
        return 0 if verdict.state != "failed" else 2 if verdict.is_mistake and not has_trained else 1

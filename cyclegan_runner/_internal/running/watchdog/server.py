"""The watchdog process: one on each host, and the only sender of an unsupervised launch's messages.

Other hosts' watchdogs pass their ranks' events to the master's, which decides how the launch has ended. If the
master's host is lost, one other watchdog, the deputy, reports that.
"""

import asyncio
import contextlib
import hmac
import logging
import logging.handlers
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import psutil

from cyclegan_runner._internal.ground.log.console import log, log_to_files
from cyclegan_runner._internal.ground.log.secrets import redact
from cyclegan_runner._internal.ground.system.processes import STOP_SIGNALS, set_title
from cyclegan_runner._internal.results.report.upkeep import show_ending
from cyclegan_runner._internal.running.watchdog import wire
from cyclegan_runner._internal.running.watchdog.causes import LAUNCHER_DIED
from cyclegan_runner._internal.running.watchdog.closing import (
    closing_message,
    message_to_send,
    run_folder,
    write_status,
)
from cyclegan_runner._internal.running.watchdog.local import LocalRank
from cyclegan_runner._internal.running.watchdog.messages import (
    Alive,
    Beat,
    Conclusion,
    Died,
    Ended,
    Event,
    Failure,
    Farewell,
    Frozen,
    Hello,
    Notice,
    Opened,
    Stack,
    Upstream,
    Welcome,
)
from cyclegan_runner._internal.running.watchdog.rank_states import SILENT_HOST_SECONDS, RankStates
from cyclegan_runner._internal.running.watchdog.signals import exit_status
from cyclegan_runner._internal.running.watchdog.supervision import ask_supervisor, is_in_sweep
from cyclegan_runner._internal.running.watchdog.wire import is_own_user
from cyclegan_runner._internal.services.notify.channels import ping_heartbeat_url
from cyclegan_runner._internal.services.notify.outgoing import MessageQueue
from cyclegan_runner._internal.services.notify.privacy import HOW_TO_SEND
from cyclegan_runner._internal.services.runs.status import HEARTBEAT_SECONDS

_PING_SECONDS = 60
_SUSPENDED_SECONDS = 5
_REPORT_SECONDS = 15
_DELIVERY_SECONDS, _LAST_TRY_SECONDS = 25, 180  # For the closing message: while the ranks wait, and afterwards.
_LOST = Failure(
    "The host stopped answering: it went down, or was cut off from the network.", crashed=True, from_outside=True
)


def main(listener: str) -> None:
    """Runs the watchdog. `listener` is the file descriptor of the socket that its ranks connect to."""
    for number in STOP_SIGNALS:  # A scheduler signals every process of a job, and this one must outlive the ranks.
        signal.signal(number, signal.SIG_IGN)
    asyncio.run(Watchdog().run(socket.socket(fileno=int(listener))))


class Watchdog:
    """Follows the ranks' events, writes status.json, sends the messages, and dismisses the ranks at the end."""

    def __init__(self) -> None:
        self._states = RankStates()
        self._outgoing = MessageQueue()
        self._local: dict[int, LocalRank] = {}
        self._lasting: list[Event] = []  # Kept, to be sent to the master's watchdog once there is a connection.
        self._token = secrets.token_hex(16)
        self._hosts: list[asyncio.StreamWriter] = []  # On the master's host: the other watchdogs.
        self._upstream: asyncio.StreamWriter | None = None  # On another host: the master's watchdog.
        self._is_deputy = False
        self._supervisor: str | None = None
        self._remote_stack: str | None = None
        self._farewell: Farewell | None = None
        self._owes_report = False
        self._tasks: list[asyncio.Task[None]] = []
        self._log_lines = logging.handlers.BufferingHandler(capacity=1000)
        log.setLevel(logging.INFO)
        log.addHandler(self._log_lines)

    async def run(self, listener: socket.socket) -> None:
        await asyncio.start_unix_server(self._serve_rank, sock=listener, limit=wire.LINE_LIMIT)
        if not await _until(lambda: bool(self._local), 60):
            return
        self._tasks.append(asyncio.create_task(self._keep_watch()))
        while self._farewell is None:
            before = time.monotonic()
            await asyncio.sleep(0.05)
            if (pause := time.monotonic() - before) > _SUSPENDED_SECONDS:
                self._states.excuse(pause)
            if self._upstream is None and (conclusion := self._states.conclusion(time.monotonic())):
                await self._close(conclusion)
        await self._dismiss(self._farewell)
        await self._show_ending()  # Again, in case a rank was writing the page when another failed.
        await _until(lambda: not self._outgoing.busy, _LAST_TRY_SECONDS)

    async def _keep_watch(self) -> None:
        last_ping, last_status = -float(_PING_SECONDS), time.monotonic()
        while True:
            now = time.monotonic()
            for rank in self._local.values():
                rank.note_alive()
                if rank.is_gone():  # Its socket may not show this, if a child of the rank keeps that open.
                    self._on_event(rank.death())
                elif rank.status() == psutil.STATUS_STOPPED:
                    self._on_event(Frozen(rank.number))
            for writer in (*self._hosts, *filter(None, [self._upstream])):
                wire.send(writer, Alive())
            if 0 in self._local and self._states.opening and not self._states.conclusion(now):
                if now - last_status >= HEARTBEAT_SECONDS - 1:
                    last_status = now
                    await self._write_status()
                if now - last_ping >= _PING_SECONDS:
                    last_ping = now
                    threading.Thread(target=ping_heartbeat_url, daemon=True).start()
            await asyncio.sleep(1)

    async def _write_status(self, conclusion: Conclusion | None = None) -> None:
        """Writes status.json in a thread, since the disk may be what hangs. Never starts a second such thread."""
        if await _until(
            lambda: not any(thread.name == "status" for thread in threading.enumerate()), 5 if conclusion else 0
        ):
            writing = threading.Thread(target=write_status, args=(self._states, conclusion), name="status", daemon=True)
            writing.start()
            await _until(lambda: not writing.is_alive(), 5 if conclusion else 0)

    async def _show_ending(self) -> None:
        """Writes report.html. In a thread, since the disk may hang."""

        def write() -> None:
            if run := run_folder(self._states):
                show_ending(run)

        if self._owes_report:
            (writing := threading.Thread(target=write, daemon=True)).start()
            await _until(lambda: not writing.is_alive(), _REPORT_SECONDS)

    def _on_event(self, event: Event) -> None:
        self._states.record(event, time.monotonic())
        if not isinstance(event, Beat | Frozen | Notice) and event not in self._lasting:
            self._lasting.append(event)
        if self._upstream:
            wire.send(self._upstream, event)
        elif isinstance(event, Notice) and not is_in_sweep():
            text, photo = event.text, event.photo
            if photo and self._states.is_private:
                text, photo = f"{text}\n{HOW_TO_SEND}", None
            self._outgoing.send(text, photo, run_folder(self._states))
        elif isinstance(event, Opened) and event.rank == 0 and (run := run_folder(self._states)):
            log_to_files(run.log)

    async def _serve_rank(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        rank = None
        if not is_own_user(writer.get_extra_info("socket")):
            return writer.close()
        async for message in wire.received(reader):
            if isinstance(message, Upstream):
                self._tasks.append(asyncio.create_task(self._relay(message)))
            elif isinstance(message, Event):
                self._on_event(message)
            if isinstance(message, Hello):
                rank = self._local[message.rank] = LocalRank(message, writer)
                self._supervisor = message.supervisor
                set_title(f"{message.name} watchdog")
                if self._farewell:
                    wire.send(writer, self._farewell)
                elif message.rank == 0 and message.size > message.local_size:
                    server = await asyncio.start_server(self._serve_host, "0.0.0.0", 0, limit=wire.LINE_LIMIT)
                    port = server.sockets[0].getsockname()[1]
                    wire.send(writer, Welcome(message.host, wire.own_addresses(), port, self._token))
        if rank:
            self._on_event(rank.death())

    async def _serve_host(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ranks: set[int] = set()
        async for message in wire.received(reader, SILENT_HOST_SECONDS):
            if writer not in self._hosts:
                if not (isinstance(message, Alive) and hmac.compare_digest(ascii(message.token), ascii(self._token))):
                    break
                self._hosts.append(writer)
                wire.send(writer, Alive())
            elif isinstance(message, Stack):
                self._remote_stack = message.text
            elif isinstance(message, Event):
                ranks.add(message.rank)
                self._on_event(message)
        if writer not in self._hosts:
            writer.close()
        for rank in sorted(ranks):
            self._on_event(Died(rank, _LOST))

    async def _relay(self, upstream: Upstream) -> None:
        """Passes this host's events on to the master's watchdog, until the launch ends or that host is lost."""
        master = upstream.master
        for address in master.addresses:
            with contextlib.suppress(OSError):
                reader, writer = await asyncio.wait_for(asyncio.open_connection(address, master.port), 5)
                wire.send(writer, Alive(master.token))
                if await asyncio.wait_for(reader.readline(), 5):
                    break
        else:
            return  # Without a connection, this host reports its own faults.
        self._upstream = writer
        for event in self._lasting:
            wire.send(writer, event)
        async for message in wire.received(reader, SILENT_HOST_SECONDS):
            if isinstance(message, Farewell):
                self._farewell = message
                return
            if isinstance(message, Stack) and message.rank in self._local:
                wire.send(writer, Stack(message.rank, await self._local[message.rank].stack()))
        self._upstream, self._is_deputy = None, upstream.is_deputy
        own = next(iter(self._states.ranks.values()))
        self._states.ranks[0] = replace(own, number=0, host=master.host, ended=False)
        self._on_event(Died(0, _LOST))

    async def _close(self, conclusion: Conclusion) -> None:
        if conclusion.hung:
            conclusion = replace(
                conclusion, failure=replace(conclusion.failure, stack=await self._stack_of(conclusion.rank.number))
            )
        own_fault = (
            conclusion.state == "failed" and conclusion.rank.number in self._local and not self._states.has_only_echoes
        )
        text = ""
        if 0 in self._local or self._is_deputy or own_fault:
            is_handed_over = await asyncio.to_thread(self._hand_over, conclusion)
            if conclusion.state != "idle" and is_handed_over:
                text, _ = closing_message(self._states, conclusion)
                if conclusion.orderly and not exit_status(conclusion.reason):  # `cr.train` must return a final status.
                    await self._write_status(conclusion)
            elif conclusion.state != "idle":
                text = await self._report(conclusion)
        failed_early = conclusion.failure.is_mistake and self._states.opening is None
        self._farewell = Farewell(
            orderly=conclusion.orderly and bool(self._states.opening or conclusion.reason),
            exit_status=2 if failed_early else 1 if conclusion.state == "failed" else exit_status(conclusion.reason),
            cause_rank=conclusion.rank.number,
            error=redact(text.partition("\n")[2]) if conclusion.state == "failed" else None,
            warnings=[redact(r.getMessage()) for r in self._log_lines.buffer if r.levelno >= logging.WARNING][-3:],
        )

    def _hand_over(self, conclusion: Conclusion) -> bool:
        """Offers the conclusion to a supervisor. Returns whether one took it, to restart the run or report its end."""
        states = self._states
        ended = Ended(
            conclusion, states.name, states.size, states.opening, states.is_private, states.has_lost_a_process
        )
        return ask_supervisor(self._supervisor, ended) is not None

    async def _report(self, conclusion: Conclusion) -> str:
        await self._write_status(conclusion)
        text, _ = closing_message(self._states, conclusion)
        log.info("%s", text)
        if not is_in_sweep() or conclusion.state == "failed" or conclusion.reason == LAUNCHER_DIED:
            self._outgoing.send(*message_to_send(self._states, conclusion), run_folder(self._states))
        self._owes_report = not conclusion.orderly or bool(
            exit_status(conclusion.reason)
        )  # Otherwise rank 0 has written it.
        # Both must happen before the ranks exit, since a container or a scheduler's job ends with the ranks.
        await asyncio.gather(self._show_ending(), _until(lambda: not self._outgoing.busy, _DELIVERY_SECONDS))
        return text

    async def _stack_of(self, rank: int) -> str:
        if rank in self._local:
            return await self._local[rank].stack()
        for writer in self._hosts:
            wire.send(writer, Stack(rank))
        await _until(lambda: self._remote_stack is not None, 3)
        return self._remote_stack or ""

    async def _dismiss(self, farewell: Farewell) -> None:
        """Tells the ranks to exit, and kills those that cannot, so that they stop holding GPUs."""

        def stuck() -> list[LocalRank]:
            return [r for r in self._local.values() if not (r.is_gone() or self._states.ranks[r.number].ended)]

        for writer in (*self._hosts, *(rank.writer for rank in self._local.values())):
            wire.send(writer, farewell)
        # A rank that is late must find this watchdog, or it would start another and send a second message.
        await _until(lambda: len(self._local) >= self._states.local_size, 10)
        await _until(lambda: not stuck(), 30 if farewell.orderly else 3)
        for rank in stuck():
            rank.signal(signal.SIGKILL)
        await asyncio.sleep(0.05)  # Lets the last messages reach the sockets.


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return condition()

"""What ranks, watchdogs and the supervisor tell each other. Each message is a dataclass, sent as one line of JSON."""

import functools
import json
from dataclasses import dataclass
from typing import Any, Literal, dataclass_transform

from pydantic import TypeAdapter

from cyclegan_runner._internal.ground.activity import SETTING_UP
from cyclegan_runner._internal.services.runs.status import Status

Ending = Literal["finished", "stopped", "failed", "idle"]  # `idle`: there was nothing to do, and so to report.


@dataclass(frozen=True)
class Failure:
    """Why a launch failed, with what the watchdog and the supervisor need to know to act on it."""

    cause: str
    stack: str = ""
    outline: str = ""  # The cause without the names in it. Empty if the cause is a fixed text, which has none.
    is_echo: bool = False  # A collective operation has failed, which only shows that another rank failed first.
    is_mistake: bool = False  # The user's, in flags, config or data.
    is_final: bool = False  # A restart would fail in the same way.
    from_outside: bool = False  # A kill or a lost host, which says nothing about the run itself.
    crashed: bool = False  # Known not to be the result of a request to stop.

    @property
    def private_cause(self) -> str:
        """The cause as a private run may send it."""
        return self.outline or self.cause


@dataclass(frozen=True)
class Opening:
    """What rank 0 knows of the run once it has taken the run folder."""

    name: str
    is_private: bool
    folder: str
    status: Status
    resume: dict[str, str]  # The command that continues the run, if it has `saved` a checkpoint and if it is `unsaved`.
    began: float
    stall_seconds: float
    message: str  # The `started` message.


@dataclass
class Rank:
    """What a watchdog knows of one rank."""

    number: int
    host: str = "?"
    step: int = 0
    epoch: int = 0
    doing: str = SETTING_UP.doing
    slow: bool = True  # The rank's present activity may take hours without being a hang.
    since: float = 0  # When its step or activity last changed.
    heard: float = 0  # When it last sent anything.
    frozen: bool = False  # The system says that the process is stopped.
    ended: bool = False
    died: bool = False
    stop_request: str | None = None  # The signal that this very rank got.


@dataclass(frozen=True)
class Conclusion:
    """How a launch has ended, and the rank at which that showed."""

    state: Ending
    rank: Rank
    reason: str | None = None  # For a stop.
    failure: Failure = Failure("")
    orderly: bool = False  # All ranks reached the end together, and the state is saved.
    hung: bool = False


_KINDS: dict[str, Any] = {}


@dataclass_transform(frozen_default=True)
class Message:
    """The base of all messages. Each subclass becomes a frozen dataclass that `parse` knows."""

    def __init_subclass__(cls) -> None:
        _KINDS[cls.__name__] = dataclass(frozen=True)(cls)

    def line(self) -> bytes:
        return json.dumps([type(self).__name__, vars(self)], default=vars).encode() + b"\n"


# About one rank: from the rank to its host's watchdog, and from there to the watchdog on rank 0's host.
class Event(Message):
    """A message about one rank."""

    rank: int


class Hello(Event):
    """A rank's first message: its run, its job's size and its process."""

    name: str
    size: int
    local_size: int
    host: str = "?"
    pid: int = 0
    stacks: str = ""  # The file to which the rank writes its stack.
    supervisor: str | None = None


class Opened(Event):
    """The run folder has been taken, and training is about to begin."""

    opening: Opening  # Sent again if the run folder moves.


class KeepPrivate(Event):
    """The run is private, and has failed before it could send `Opened`."""


class Beat(Event):
    """A rank's heartbeat: what it is doing, and how far it has come."""

    doing: str
    slow: bool
    step: int = 0
    epoch: int = 0
    seconds_left: float | None = None


class Notice(Event):
    """Asks the watchdog to send this to the user."""

    text: str
    photo: str | None


class Stopping(Event):
    """The rank has been asked to stop, by a signal or by its launcher's death."""

    reason: str


class Failing(Event):
    """An error that will end the launch, once all ranks have saved."""

    failure: Failure


class End(Event):
    """The rank has finished, stopped or failed."""

    state: Ending
    reason: str | None = None
    failure: Failure | None = None
    saved: bool = True


class Frozen(Event):
    """The watchdog has seen that the rank's process is stopped."""


class Died(Event):
    """The watchdog has seen the rank's process end without an `End`."""

    failure: Failure


# From a watchdog to its ranks.
class Welcome(Message):
    """For rank 0 of a job on several hosts: how the other hosts' watchdogs reach this one."""

    host: str
    addresses: list[str]
    port: int
    token: str


class Farewell(Message):
    """The launch is over, and its end has been reported."""

    orderly: bool
    exit_status: int
    cause_rank: int
    error: str | None
    warnings: list[str]


# Between the hosts' watchdogs.
class Upstream(Message):
    """Tells a watchdog on another host to connect to rank 0's. The deputy reports if rank 0's host is lost."""

    master: Welcome
    is_deputy: bool


class Alive(Message):
    """A heartbeat between two hosts' watchdogs."""

    token: str = ""  # The first message to rank 0's watchdog must have its token.


class Stack(Message):
    """A request for this rank's stack or, with a text, the answer."""

    rank: int
    text: str | None = None


# To the supervisor, which answers each with a `Supervision`.
class Planning(Message):
    """Rank 0 is about to plan, and asks whether this launch is a restart."""


class Claimed(Message):
    """Rank 0 has locked the run folder, and is about to write there."""

    opening: Opening
    restart: dict[str, Any]  # The arguments of `Request.restarted`, with which a restart finds the run.


class Ended(Message):
    """The watchdog hands over its conclusion, and leaves the closing message to the supervisor."""

    conclusion: Conclusion
    name: str
    size: int
    opening: Opening | None
    is_private: bool
    has_lost_a_process: bool


class Supervision(Message):
    """The supervisor's answer: what a launch needs to know of the launches before it."""

    restart: dict[str, Any] | None  # None until a launch has claimed a folder.
    restarts: int
    began: float
    words: list[str]  # They go in front of the launch's own, in the command that resumes the run.


def parse(line: bytes) -> Message:
    """Turns a line of JSON back into its message. Raises a ValueError for anything else."""
    try:
        name, fields = json.loads(line)
        return _adapter(name).validate_python(fields)
    except (TypeError, KeyError):
        raise ValueError("not a message") from None


@functools.cache
def _adapter(name: str) -> TypeAdapter[Message]:
    return TypeAdapter(_KINDS[name])

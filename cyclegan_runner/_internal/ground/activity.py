"""What a rank may be doing. The watchdog uses it to tell slow work from a hang, and names it in messages."""

from typing import NamedTuple


class Activity(NamedTuple):
    """One thing that a rank does, in the words that messages use."""

    doing: str
    slow: bool = False  # It is allowed to take longer than `trainer.stall_minutes`.


SETTING_UP = Activity("setting up", slow=True)
READING = Activity("reading images")
FIRST_STEP = Activity("compiling the first step", slow=True)
STEP = Activity("in a training step")
CALLBACKS = Activity("in a callback")
WAITING = Activity("waiting for the other ranks")

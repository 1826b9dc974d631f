"""Puts into words why a rank ended."""

import contextlib
import errno
import re
import traceback
from pathlib import Path

from cyclegan_runner._internal.ground.log.secrets import redact
from cyclegan_runner._internal.ground.run_errors import FIRST_NAN, FinalError
from cyclegan_runner._internal.running.watchdog.messages import Failure
from cyclegan_runner._internal.running.watchdog.outline import outline_of_text
from cyclegan_runner._internal.services.notify.delivery import shorten
from cyclegan_runner.utils.errors import RunError, UsageError

LAUNCHER_DIED = "the launcher died"

_MEMORY_ADVICE = (
    "Set trainer.recompute=true, or on a GPU trainer.precision=mixed_bfloat16; "
    "or lower trainer.batch_size, dataset.image_size, model.generator.filters or model.generator.blocks."
)
_COLLECTIVE_ERRORS = (
    "HorovodInternalError",
    "UnknownError",
    "FailedPreconditionError",
    "AbortedError",
    "OtherRankError",
)


def describe_error(error: BaseException, ranks: int = 1) -> Failure:
    """Describes an exception for the closing message. `ranks` is the number in the job."""
    kind, explained = type(error).__name__, isinstance(error, UsageError | RunError)
    text = str(error).strip()
    if "Detected at node" in text:  # TensorFlow puts the Python stack first, and the reason last.
        text = text.rpartition("\n\n")[2]
    advice = ""
    if kind == "ResourceExhaustedError" or isinstance(error, MemoryError) or "CUDA_ERROR_OUT_OF_MEMORY" in text:
        advice = f"\nOut of memory. {_MEMORY_ADVICE}"
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left on device" in text:
        advice = "\nThe disk is full. Free some space, then resume."
    is_echo = ranks > 1 and kind in _COLLECTIVE_ERRORS

    def worded(text: str) -> str:
        return shorten(redact(text if explained else f"{kind}: {text}"), 1500 if explained else 600) + advice

    return Failure(
        cause=worded(text),
        outline=worded(outline_of_text(text, error)),
        stack="" if explained else redact("".join(traceback.format_exception(error)))[-20_000:],
        is_echo=is_echo,
        is_mistake=isinstance(error, UsageError),
        is_final=isinstance(error, UsageError | FinalError) or FIRST_NAN in str(error),
        from_outside=is_echo,
    )


def describe_death(stacks: str, out_of_memory: bool) -> Failure:
    """Describes a rank that ended without reporting. `stacks` is what Python's fault handler wrote for it."""
    if crash := re.search(r"Fatal Python error: (.+)", stacks):
        return Failure(f"The process crashed: {crash[1]}.", main_stack(stacks), crashed=True)
    if out_of_memory:
        return Failure(f"The process was killed, most likely for lack of memory. {_MEMORY_ADVICE}", crashed=True)
    cause = "The process was killed (SIGKILL): by a person, a scheduler or the out-of-memory killer."
    return Failure(cause, from_outside=True)


def main_stack(dump: str) -> str:
    """Picks the stacks of the main thread and of a busy loader thread from a fault handler's dump."""
    threads = [block.splitlines()[1:] for block in re.findall(r"(?:Current t|T)hread 0x.*\n(?:  .*\n?)*", dump)]
    loaders = [frames for frames in threads[:-1] if any(frame.endswith(" in keyed_sample") for frame in frames)]
    named = [*(("A loader thread", frames) for frames in loaders[:1]), *(("Main thread", t) for t in threads[-1:])]
    return "\n".join(f"{name}:\n" + "\n".join(reversed(_frames_to_show(frames))) for name, frames in named)


def _frames_to_show(frames: list[str]) -> list[str]:
    """Picks the stack frames worth showing: the innermost few, and the user's own."""
    return [*frames[:3], *(frame for frame in frames[3:] if not re.search(r"/(tensorflow|keras|horovod)/", frame))][:8]


def out_of_memory_kills() -> int:
    """Returns how many processes the kernel has killed for memory, on the whole host."""
    with contextlib.suppress(OSError):
        if count := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(count[1])
    return 0

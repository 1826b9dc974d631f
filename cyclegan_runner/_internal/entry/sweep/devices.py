"""The devices that each of a sweep's runs trains on, and the command that starts it on them."""

import os
import shutil
import sys
from dataclasses import dataclass

from cyclegan_runner._internal.ground.system.project import horovod_installer, own_command, program
from cyclegan_runner._internal.services.cluster.launcher import check_launch, find_place
from cyclegan_runner.utils.errors import UsageError


@dataclass(frozen=True)
class Devices:
    """How many devices one run gets, and whether each is a Horovod rank."""

    count: int = 1
    horovod: bool = False

    @property
    def flags(self) -> list[str]:
        """The flags of `sweep` that ask for these."""
        return [*(["--gpus", str(self.count)] if self.count > 1 else []), *(["--horovod"] if self.horovod else [])]

    def command(self) -> list[str]:
        """Returns the words that start one run, without its config and overrides."""
        if not self.horovod:
            return [*own_command(), *self.flags]
        return [_horovodrun(), "--gloo", "-np", str(self.count), *own_command(), "--horovod"]

    def check(self) -> None:
        """Refuses a sweep that a launcher has started, and Horovod where it is not installed."""
        if (place := find_place()).launcher:
            raise UsageError(
                "a sweep, and --folds, start each run's ranks themselves. Leave the launcher out, as in: "
                f"{program()} sweep --horovod --gpus {place.size} …"
            )
        check_launch(place, self.horovod)
        self.command()

    def refuse_if_too_few(self, gpus: int) -> None:
        """Refuses a machine with too few GPUs for one run. With none, Horovod's ranks train on the CPU."""
        if self.count > max(gpus, 1) and (gpus or not self.horovod):
            raise UsageError(
                f"each run is to get {self.count} GPUs, but TensorFlow sees {gpus}. "
                "Lower --gpus, check CUDA_VISIBLE_DEVICES, or add --cpu to try it on the CPU."
            )


def _horovodrun() -> str:
    """Finds the launcher beside this Python first, since its environment need not be active."""
    if found := shutil.which("horovodrun", path=os.path.dirname(sys.executable)) or shutil.which("horovodrun"):
        return found
    raise UsageError(f"--horovod needs horovodrun, which is not on the PATH. Build it with: {horovod_installer()}")

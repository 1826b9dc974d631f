"""Progress bars for a terminal and for a notebook."""

import contextlib
import html
import sys
from pathlib import Path
from typing import Any, Protocol

from rich import progress
from rich.console import Console
from rich.table import Column

from cyclegan_runner._internal.ground.log.console import is_notebook, open_bars
from cyclegan_runner._internal.services.cluster.launcher import find_place


class Bar(Protocol):
    """What `Display` needs of a progress bar."""

    def show(self, position: str, epochs_done: float, figures: str) -> None: ...

    def show_sheet(self, sheet: Path) -> None: ...

    def close(self) -> None: ...


def open_bar(num_epochs: int) -> Bar | None:
    """Opens a bar for the notebook or the terminal. Returns None if the output goes to a file or a pipe."""
    if is_notebook():
        return _NotebookBar(num_epochs)
    is_terminal = sys.stdout.isatty() and find_place().launcher != "mpi"  # mpirun always looks like one.
    return _TerminalBar(num_epochs) if is_terminal else None


class _TerminalBar(progress.Progress):
    """A Rich progress bar, which disappears when it is closed."""

    def __init__(self, num_epochs: int) -> None:
        super().__init__(
            progress.TextColumn("{task.description}", table_column=Column(no_wrap=True)),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            console=Console(markup=False, highlight=False),
            transient=True,
            refresh_per_second=2,
        )
        self._task = self.add_task("", total=num_epochs, figures="")
        self.start()
        open_bars.append(self)

    def get_renderables(self) -> list[Any]:
        """Puts the figures on a line of their own, where a narrow terminal has room for them."""
        return [self.make_tasks_table(self.tasks), *(task.fields["figures"] for task in self.tasks[:1])]

    def show(self, position: str, epochs_done: float, figures: str) -> None:
        self.update(self._task, description=position, completed=epochs_done, figures=figures)

    def show_sheet(self, sheet: Path) -> None:
        """Does nothing, since a terminal shows no pictures."""

    def close(self) -> None:
        open_bars.clear()
        with contextlib.suppress(OSError):  # The terminal may have closed.
            self.stop()


class _NotebookBar:
    """A bar and a sample sheet that are updated in place. As plain HTML and PNG, they need no widget extension."""

    def __init__(self, num_epochs: int) -> None:
        from IPython.display import display

        self._num_epochs = num_epochs
        self._bar, self._sheet = (display({"text/plain": ""}, raw=True, display_id=True) for _ in range(2))

    def show(self, position: str, epochs_done: float, figures: str) -> None:
        bar = f'<progress value="{epochs_done:.4f}" max="{self._num_epochs}" style="width: 20em"></progress>'
        page = f"{bar} <b>{html.escape(position)}</b><br>{html.escape(figures)}"
        self._bar.update({"text/html": page, "text/plain": f"{position}: {figures}"}, raw=True)

    def show_sheet(self, sheet: Path) -> None:
        from IPython.display import Image

        self._sheet.update(Image(sheet.read_bytes(), format="png"))

    def close(self) -> None:
        """Does nothing, so that the last state stays in the notebook."""

"""Updates report.html after a run has ended. The watchdog and the supervisor call it."""

import errno

from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.system.atomic import write_text
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.status import Status


def show_ending(run: RunFolder) -> None:
    """Rewrites report.html to show how the run has ended.

    Call it after the final status is written. It does nothing if the page is current, and never raises.
    """
    try:
        from cyclegan_runner._internal.results.report import page

        if (status := Status.read(run)) is None or page.shows(run.report, status):
            return
        try:
            write_text(run.report, page.run_page(run))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            with run.report.open("r+", encoding="utf-8", errors="replace") as file:  # A full disk takes no new file.
                file.write(page.run_page(run, state_only=True))
                file.truncate()
    except Exception as error:
        log.warning("report.html was not written: %r", error)

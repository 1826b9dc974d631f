"""Train once for each combination of values, as in: model.generator.recons_weight=5,10,20 exp.seed=0,1

The same command again continues the sweep, also with more values.
"""

import argparse
import contextlib
import shlex
import sys
from collections.abc import Iterator

from cyclegan_runner._internal.entry.commands.arguments import (
    add_data_arguments,
    add_folds_argument,
    apply_data_arguments,
    positive,
)
from cyclegan_runner._internal.entry.sweep import slurm
from cyclegan_runner._internal.entry.sweep.checks import check
from cyclegan_runner._internal.entry.sweep.devices import Devices
from cyclegan_runner._internal.entry.sweep.grid import Grid
from cyclegan_runner._internal.entry.sweep.reporting import Messages, live_table, tally
from cyclegan_runner._internal.entry.sweep.runner import Runner, Slot, slots_for
from cyclegan_runner._internal.entry.sweep.trials import Sweep
from cyclegan_runner._internal.ground.log.console import log, shown
from cyclegan_runner._internal.ground.log.secrets import redact_all
from cyclegan_runner._internal.ground.system.project import program
from cyclegan_runner._internal.ground.system.surroundings import outlive_readers_of_output
from cyclegan_runner._internal.results.comparison.formats import as_text
from cyclegan_runner._internal.results.comparison.results import read_results
from cyclegan_runner._internal.results.comparison.table import Table
from cyclegan_runner._internal.results.evaluation.case_table import tables_of
from cyclegan_runner._internal.results.evaluation.saved_models import Evaluation
from cyclegan_runner._internal.services.cluster.connect import connect
from cyclegan_runner._internal.services.notify.channels import log_channels
from cyclegan_runner._internal.services.runs.folder import RunFolder, folds_in, records_of_sweep
from cyclegan_runner._internal.services.runs.lock import RunInUseError, lock_run
from cyclegan_runner._internal.services.runs.status import Status
from cyclegan_runner._internal.services.runs.verdict import Verdict
from cyclegan_runner.utils.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add = parser.add_argument
    add("--config", metavar="FILE", help="YAML or JSON, or a name in configs/ (default: the demo)")
    add("rest", nargs="*", metavar="key=v1,v2", help="a key with one value applies to all runs")
    add("--jobs", type=positive, metavar="N", help="runs at a time (default: fill the GPUs, or one on the CPU)")
    add("--gpus", type=positive, default=1, metavar="N", help="give each run N GPUs; with --cpu, N CPU devices")
    add("--horovod", action="store_true", help="start each run with horovodrun --gloo, as one rank for each of those")
    add_folds_argument(parser)
    add("--slurm", action="store_true", help="write a job array for sbatch, and start nothing")
    add("--cpu", action="store_true", help="use no GPU")
    add("--array-task", action="store_true", help=argparse.SUPPRESS)


def run(flags: argparse.Namespace) -> int:
    if flags.array_task:
        return slurm.run_task(sys.stdin.read().splitlines(), Devices(flags.gpus, flags.horovod))
    apply_data_arguments(flags)
    return _sweep(Grid.of(flags.rest, flags.folds), flags)


def _sweep(grid: Grid, flags: argparse.Namespace) -> int:
    (devices := Devices(flags.gpus, flags.horovod)).check()
    sweep = Sweep.of(grid, flags.config, flags.cpu)
    if flags.slurm and redact_all(grid.fixed) != grid.fixed:
        raise UsageError("an override holds a secret, which would end up in the job script. Put it in the config file.")
    if records_of_sweep(sweep.folder).path.exists():
        with _locked(sweep):  # Fails at once if this sweep is already running.
            pass
    waiting, gpus = check(sweep)
    if not waiting:
        log.info("All %d run(s) have finished.", len(sweep.trials))
        results, verdicts = _results_of(sweep)
        print(results, *verdicts, sep="\n", flush=True)
        return 0
    if not (flags.cpu or flags.slurm):
        devices.refuse_if_too_few(gpus)
    with _locked(sweep):
        common = sweep.record()
        launches = {trial.run: [*common, *trial.overrides] for trial in waiting}
        if not flags.slurm:
            return _train(sweep, launches, slots_for(gpus, flags.jobs, len(waiting), devices.count), devices)
        script = slurm.write_script(sweep.folder, launches, flags.jobs, flags.cpu, devices)
    log.info("Wrote a job array of %d run(s). Submit it with:\n  sbatch %s", len(waiting), shlex.quote(shown(script)))
    return 0


def train_folds(flags: argparse.Namespace) -> int:
    """Runs a training command that has `--folds`, as a sweep over the folds alone."""
    if flags.chkpt not in ("0", "auto", "latest"):
        raise UsageError("each fold continues from its own newest checkpoint. Leave --chkpt out.")
    if flags.restarts is not None or flags.detach:
        raise UsageError("--restarts and --detach are for one run. With --folds, the same command continues all folds.")
    apply_data_arguments(flags)
    return _sweep(Grid.of_folds(flags.rest, flags.folds), argparse.Namespace(**vars(flags), jobs=None, slurm=False))


@contextlib.contextmanager
def _locked(sweep: Sweep) -> Iterator[None]:
    records = records_of_sweep(sweep.folder)
    try:
        records.path.mkdir(parents=True, exist_ok=True)
        lock = lock_run(records)
    except RunInUseError:
        stop = f"{program()} stop {shlex.quote(shown(sweep.folder))}"
        raise UsageError(f"{sweep.folder} is running already. Choose another exp.name, or stop it: {stop}") from None
    except OSError as error:
        raise UsageError(f"cannot write to {sweep.folder}: {error.strerror}. Set exp.experiment_dir.") from None
    try:
        yield
    finally:
        lock.release()


def _train(sweep: Sweep, launches: dict[RunFolder, list[str]], slots: list[Slot], devices: Devices) -> int:
    outlive_readers_of_output()
    runner, messages = Runner(sweep.folder, launches, slots, devices), Messages(sweep.folder)
    done = {trial.run: "finished" for trial in sweep.trials if trial.run not in launches}
    what = f"A sweep of {len(sweep.trials)} run(s), {len(slots)} at a time." + (
        f" {len(done)} are done." if done else ""
    )
    log.info("%s They go to %s", what, shown(sweep.folder))
    log_channels()
    messages.started(what)
    with live_table(runner.states) as show:
        runner.run(show)
    states = done | runner.states
    results, verdicts = _results_of(sweep)
    messages.ended(states, verdicts)
    print(results, flush=True)
    is_whole = set(states.values()) == {"finished"}
    log.info("%s.%s", tally(states.values()), "" if is_whole else " The same command continues the sweep.")
    log.info("For curves and pictures: %s report %s", program(), shlex.quote(shown(sweep.folder)))
    for verdict in verdicts:
        log.info("%s", verdict)
    messages.wait_for_delivery()
    return runner.exit_status


def _results_of(sweep: Sweep) -> tuple[str, list[Verdict]]:
    """Returns the table of the runs. Folds that have all finished get their pooled test scores, and a verdict."""
    if (folds := folds_in(sweep.folder)) and all(Status.to_show(fold).state == "finished" for fold in folds):
        try:
            scores = Evaluation(lambda: connect(False, 1, sweep.cpu)).stored_or_new(str(sweep.folder))
            return f"\n{tables_of(scores)}", [each for each in map(Verdict.parse, scores.values()) if each]
        except UsageError as error:
            log.warning("the folds are not pooled: %s", error)
    if not (results := read_results([trial.run for trial in sweep.trials if trial.run.is_run()])):
        return "", []
    table = Table.of(results)
    for warning in table.warnings if table.scores else ():
        log.warning("%s", warning)
    return f"\n{as_text(table.printed())}", []

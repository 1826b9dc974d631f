"""The first and the last callback: one takes the run folder, and the other says how the launch ended."""

import dataclasses
import math
import os
import socket
import time
import uuid
from pathlib import Path

from filelock import BaseFileLock

from cyclegan_runner._internal.atomic import remove_partials, write_json, write_text
from cyclegan_runner._internal.config.defaults import resolve
from cyclegan_runner._internal.config.plugins import plugin_files
from cyclegan_runner._internal.config.syntax import to_yaml
from cyclegan_runner._internal.console import duration, log, log_to_files, shown
from cyclegan_runner._internal.launch.plan import Start, folder_of, progress_at, refuse_if_used
from cyclegan_runner._internal.launch.resume_hints import resume_commands
from cyclegan_runner._internal.launch.snapshot import describe_environment, snapshot
from cyclegan_runner._internal.launch.supersede import supersede_after, supersede_all
from cyclegan_runner._internal.notify.channels import describe_channels
from cyclegan_runner._internal.project import ROOT, horovod_installer, program
from cyclegan_runner._internal.runs.folder import RunFolder, timestamped
from cyclegan_runner._internal.runs.lock import lock_run
from cyclegan_runner._internal.runs.status import Status
from cyclegan_runner._internal.schedule import lr_factor
from cyclegan_runner._internal.watchdog.link import Link
from cyclegan_runner.base.base_trainer import BaseTrainer
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.errors import UsageError


class OpenRun(Callback):
    """Nothing is written before this runs."""

    every_rank = True

    def __init__(self, start: Start) -> None:
        self.start = start
        self.lock: BaseFileLock | None = None

    def on_start(self, trainer: BaseTrainer) -> None:
        cluster, config = trainer.cluster, trainer.config
        run = folder_of(config)
        link = Link.current or Link(config.exp.name)
        link.join_hosts(cluster)
        ranks = cluster.gather({"rank": cluster.rank, "host": socket.gethostname(), "pid": os.getpid()})
        opening = self._open(trainer, run, ranks) if cluster.is_master else None
        opening = cluster.broadcast(opening)
        assert opening is not None
        status, commands, summary = opening
        if not cluster.is_master:
            log_to_files(*[run.rank_log(cluster.rank)] * run.rank_log(0).exists())  # Its host may not see the folder.
            log.info("Rank %(rank)d: host %(host)s, pid %(pid)d", ranks[cluster.rank])
        link.opened(trainer, run, dataclasses.asdict(status), commands, summary)

    def _open(self, trainer: BaseTrainer, run: RunFolder, ranks: list[dict]) -> tuple[Status, dict[str, str], str]:
        config, progress = trainer.config, trainer.progress
        self._take_folder(trainer, run)
        settings = config.model_dump(mode="json")
        write_text(run.config, to_yaml(settings))
        status = Status(
            step=progress.step,
            epoch=progress.epoch,
            num_epochs=config.trainer.num_epochs,
            ranks=ranks,
            launch=uuid.uuid4().hex,
        )
        status.write(run)
        hosts = list(dict.fromkeys(rank["host"] for rank in ranks))
        write_json(run.environment, describe_environment(hosts, trainer.cluster.description))
        run.rank_log(0).parent.mkdir(exist_ok=True)
        log_to_files(run.log, run.rank_log(0))
        assert config.exp.source_dir is not None
        folders = [value for key, value in settings["dataset"].items() if key == "path" or key.endswith(("_a", "_b"))]
        user_files = plugin_files(settings) | set(map(Path, self.start.request.files))
        snapshot(Path(config.exp.source_dir), user_files, set(map(Path, filter(None, folders))))

        summary = self._summary(trainer)
        for line in (*summary, describe_channels()):
            log.info("%s", line)
        return status, resume_commands(config, self.start), "\n".join(summary)

    def _take_folder(self, trainer: BaseTrainer, run: RunFolder) -> None:
        try:
            run.path.mkdir(parents=True, exist_ok=True)
            self.lock = lock_run(run)
        except OSError as error:
            raise UsageError(f"cannot write to {run.path}: {error.strerror}. Set exp.experiment_dir.") from None
        refuse_if_used(trainer.config, self.start)  # Again, now that no other launch can change the answer.
        remove_partials(run.path)
        run.stop_request.unlink(missing_ok=True)
        if self.start.continues:
            supersede_after(run, trainer.progress)
        elif run.is_run() and self.start.request.checkpoint != "auto":
            archive = run.path.rename(timestamped(run.path.parent, f"{run.path.name}."))
            log.info("The earlier run of this name is now %s", shown(archive))
            self.lock.release()
            self._take_folder(trainer, run)
        else:
            supersede_all(run)

    def _summary(self, trainer: BaseTrainer) -> list[str]:
        config, progress, batch = trainer.config, trainer.progress, trainer.global_batch
        lines = [
            f"Training {config.model.structure} on {trainer.cluster.description}.",
            f"Global batch {batch} ({config.trainer.batch_size} × {trainer.cluster.replicas} device(s)), "
            f"{math.ceil(progress.epoch_size / batch)} updates per epoch, {config.trainer.num_epochs} epochs.",
        ]
        if checkpoint := self.start.checkpoint:
            verb = "Continuing" if self.start.continues else "Forking"
            lines.append(f"{verb} from {shown(checkpoint.path)}, after step {progress.step}.")
            lines += [f"  {key}: {old} → {new}" for key, (old, new) in self.start.changes.items()]
            stored = resolve(checkpoint.document("config"), str(checkpoint.path))
            old_batch = stored.trainer.batch_size * stored.trainer.n_gpus
            if self.start.changes or old_batch != batch:
                before = checkpoint.document("launch")["lr"] * lr_factor(
                    stored.trainer, progress_at(checkpoint), old_batch
                )
                after = trainer._base_lr * lr_factor(config.trainer, progress, batch)
                lines.append(f"  learning rate: {before:.3g} → {after:.3g}")
        return lines


class CloseRun(Callback):
    every_rank = True

    def __init__(self, opening: OpenRun) -> None:
        self._opening = opening

    def on_end(self, trainer: BaseTrainer) -> None:
        trainer.cluster.maximum([0])  # No rank leaves before the master has saved: a launcher would end the rest.
        link = Link.current
        assert link is not None
        if trainer.cluster.is_master:
            self._say_where_to_look(trainer, link)
        link.end(
            "finished" if trainer.finished else "stopped", reason=None if trainer.finished else trainer.stop_reason
        )
        self._release()

    def on_failure(self, trainer: BaseTrainer, error: BaseException) -> None:
        if Link.current:
            Link.current.fail(error)
        self._release()

    def _release(self) -> None:
        log_to_files()
        if self._opening.lock:
            self._opening.lock.release()

    def _say_where_to_look(self, trainer: BaseTrainer, link: Link) -> None:
        run, step = folder_of(trainer.config), trainer.progress.step
        if not trainer.finished:
            log.info("Stopped after step %d (%s). Continue with:\n  %s", step, trainer.stop_reason, link.resume_now())
            log.info("The run is in %s", shown(run.path))
            return
        log.info("Finished %d steps; this launch took %s.", step, duration(time.monotonic() - link.began))
        if self._opening.start.request.file_is_default and trainer.config.exp.name == "demo":
            _suggest_next_steps(run)
        sheet = run.last_sample_sheet()
        pages = f"{shown(sheet)} and {shown(run.report)}" if sheet else shown(run.report)
        log.info("Look at %s. The models are in %s", pages, shown(run.final_models.parent))


def _suggest_next_steps(run: RunFolder) -> None:
    activate = ROOT / ".venv/bin/activate"
    log.info("Next, %s:", f"after `. {shown(activate)}`" if activate.exists() else "try")
    log.info("  %s translate %s YOUR_IMAGES --out translated", program(), shown(run.path))
    log.info("  %s --config horse2zebra", program())
    log.info("  horovodrun -np 4 %s --horovod    (once %s has run)", program(), horovod_installer())

"""The lines that a launch logs before its first step and after its last."""

import math
import os
import shlex
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.cautions import flattering_scores, keys_without_effect
from cyclegan_runner._internal.ground.log.console import duration, log, shown
from cyclegan_runner._internal.ground.log.secrets import HIDDEN
from cyclegan_runner._internal.ground.system.project import DEMO_CONFIG, ROOT, horovod_installer, program
from cyclegan_runner._internal.ground.wording import flag
from cyclegan_runner._internal.running.launch.plan import Plan, progress_at
from cyclegan_runner._internal.running.launch.resume_config import config_at
from cyclegan_runner._internal.services.runs.folder import RunFolder
from cyclegan_runner._internal.services.runs.summary import verdicts_of
from cyclegan_runner._internal.services.step.schedule import base_lr, lr_factor
from cyclegan_runner._internal.training.plugins.loading import method_of

if TYPE_CHECKING:
    from cyclegan_runner.base.base_trainer import BaseTrainer


def where_and_warnings(plan: Plan) -> None:
    """Logs where the run is, and warns of settings that are probably a mistake."""
    config, run, method = plan.config, plan.run, method_of(plan.config)
    log.info("%s: host %s, folder %s, pid %d", run.name, socket.gethostname(), shown(run.path), os.getpid())
    if plan.finished:
        more = f"{flag('chkpt', 'latest')} with {flag('minutes')}"
        log.info("This run has finished. To train on, use %s, or raise trainer.num_epochs.", more)
    if plan.survey:
        for line in plan.survey.lines():
            log.info("%s", line)
    for warning in (*keys_without_effect(config, method).values(), *flattering_scores(config, method)):
        log.warning("%s", warning)
    for key, value in tree.flatten(config.model_dump(mode="json")).items():
        if HIDDEN in str(value):
            log.warning("%s held a secret, and secrets are not stored. Give it again, if it is still needed.", key)
    on_demo_data = config.dataset.path is not None and Path(config.dataset.path).parts[-2:] == ("datasets", "demo")
    if str(DEMO_CONFIG) in plan.request.files and plan.checkpoint is None and not on_demo_data:
        log.warning(
            "these are the demo's toy settings (small crops and networks, a few epochs), on other data. "
            "For the paper's, give a config of your own that sets exp.name and dataset.path."
        )
    if "model.generator.identity_weight" in method.keys and len(set(map(config.dataset.channels_of, "ab"))) > 1:
        log.info("The domains have different numbers of channels, so the identity loss is off.")


def summary(plan: Plan, trainer: "BaseTrainer[Any]") -> list[str]:
    """Returns the lines that say what is about to be trained, for the log and the `started` message."""
    config, progress, batch = plan.config, trainer.progress, trainer.global_batch
    lines = [
        f"Training {config.model.structure} on {trainer.cluster.description}.",
        f"Global batch {batch} ({config.trainer.batch_size} × {trainer.cluster.replicas} device(s)), "
        f"{math.ceil(progress.epoch_size / batch)} updates per epoch, {config.trainer.num_epochs} epochs.",
    ]
    if checkpoint := plan.checkpoint:
        verb = "Continuing" if plan.continues else "Forking"
        lines.append(f"{verb} from {shown(checkpoint.path)}, after step {progress.step}.")
        lines += [f"  {key}: {old} → {new}" for key, (old, new) in plan.changes.items()]
        stored = config_at(checkpoint).trainer
        old_batch = stored.batch_size * stored.n_gpus
        if plan.changes or old_batch != batch:
            before = checkpoint.document("launch")["lr"] * lr_factor(stored, progress_at(checkpoint), old_batch)
            after = base_lr(trainer.model) * lr_factor(config.trainer, progress, batch)
            lines.append(f"  learning rate: {before:.3g} → {after:.3g}")
    return lines


def stopped(run: RunFolder, step: int, reason: str | None, resume: str) -> None:
    log.info("Stopped after step %d (%s). Continue with:\n  %s", step, reason, resume)
    log.info("The run is in %s", shown(run.path))


def finished(run: RunFolder, steps: int, seconds: float, suggest_commands: bool) -> None:
    log.info("Finished %d steps; this launch took %s.", steps, duration(seconds))
    if suggest_commands:
        activate = ROOT / ".venv/bin/activate"
        log.info("Next, %s:", f"after `. {shown(activate)}`" if activate.exists() else "try")
        log.info("  %s translate %s YOUR_IMAGES --out translated", program(), shlex.quote(shown(run.path)))
        log.info("  %s --config horse2zebra", program())
        log.info("  horovodrun -np 4 %s --horovod    (once %s has run)", program(), horovod_installer())
    sheet = run.last_sample_sheet()
    pages = f"{shown(sheet)} and {shown(run.report)}" if sheet else shown(run.report)
    log.info("Look at %s. The models are in %s", pages, shown(run.final_models.parent))
    for verdict in verdicts_of(run).values():
        log.info("%s", verdict)

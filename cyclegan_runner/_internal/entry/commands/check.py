"""Test what a launch depends on: the config, every image, the devices, Horovod and notifications."""

import argparse
import functools
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from cyclegan_runner._internal.entry.commands.arguments import (
    add_config_arguments,
    add_data_arguments,
    add_device_arguments,
    apply_data_arguments,
)
from cyclegan_runner._internal.ground.config.combinations import check_names
from cyclegan_runner._internal.ground.config.editable import request_of
from cyclegan_runner._internal.ground.config.limits import refuse_absurd_counts, refuse_if_images_are_too_large
from cyclegan_runner._internal.ground.config.methods import method_named, uses_frozen_features
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.unused_keys import PluginReads, keys_without_effect
from cyclegan_runner._internal.ground.log.console import NewWarnings, log, print_error, with_progress
from cyclegan_runner._internal.ground.log.secrets import setting
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.project import horovod_installer
from cyclegan_runner._internal.results.evaluation.independence import warn_of_flattering_scores
from cyclegan_runner._internal.results.tracking.tracker import services_of
from cyclegan_runner._internal.running.callbacks.sheet import draw_sheet
from cyclegan_runner._internal.running.watchdog.causes import describe_error
from cyclegan_runner._internal.services.cluster.connect import connect_for, connect_if_free
from cyclegan_runner._internal.services.cluster.devices import (
    describe_gpu,
    load_tensorflow,
    run_passes_side_by_side,
    visible_gpus,
)
from cyclegan_runner._internal.services.cluster.launcher import horovod_is_installed
from cyclegan_runner._internal.services.downloads.hub import DINOV2, RESNET18, find_inception
from cyclegan_runner._internal.services.folders.data_files import data_audience
from cyclegan_runner._internal.services.notify.bot_api import recent_chats
from cyclegan_runner._internal.services.notify.channels import channels, log_channels, notify
from cyclegan_runner._internal.services.notify.delivery import DeliveryError
from cyclegan_runner._internal.services.notify.privacy import wants_privacy
from cyclegan_runner._internal.services.pictures.view import flat
from cyclegan_runner._internal.training.plugins.registry import make_loader, make_model, named_by
from cyclegan_runner._internal.training.survey.survey import Survey, surveyed
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.callback import Callback
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.cluster.cluster import Cluster
    from cyclegan_runner.base.base_trainer import BaseTrainer

_SHEET_COLUMNS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add_config_arguments(parser, default="the demo")
    parser.add_argument("--notify", action="store_true", help="send a test message, or help to find the chat id")
    parser.add_argument(
        "--step", action="store_true", help="also take training steps, and estimate the run's time, memory and disk"
    )
    add_device_arguments(parser)


def run(flags: argparse.Namespace) -> int:
    log.addFilter(warnings := NewWarnings())
    try:
        return _check(flags, warnings)
    finally:
        log.removeFilter(warnings)


def _check(flags: argparse.Namespace, warnings: NewWarnings) -> int:
    if not flags.step and (flags.horovod or flags.gpus != 1 or flags.cpu):
        raise UsageError("--horovod, --gpus and --cpu choose the devices for --step. Add that flag.")
    apply_data_arguments(flags)
    given = process_config(flags.config, flags.horovod, flags.gpus, overrides=flags.rest, cpu=flags.cpu)
    try:
        request, survey = surveyed(request_of(given), thorough=True)
        undecided = None
    except UsageError as error:  # The checks that need no data can still be made.
        request, survey, undecided = request_of(given), None, error
    config = request.config
    check_names(config)
    refuse_absurd_counts(config)
    refuse_if_images_are_too_large(config)
    cluster = _devices_for_steps(config, flags.cpu) if flags.step else None
    log.info(
        "Config: %s, %s on %s", config.exp.name, config.model.structure, config.dataset.path or "the given folders"
    )
    for line in survey.lines() if survey else ():
        log.info("%s", line)
    for warning in keys_without_effect(config).values():
        log.warning("%s", warning)
    warn_of_flattering_scores(config)
    checks: list[Callable[[], None]] = [
        lambda: _notifications(config, flags.notify),
        lambda: _trackers(config),
        _devices,
        _horovod,
        lambda: _images(config, survey, undecided),
        lambda: _model(PluginReads(config)),
    ]
    problems = sum(map(_finds_problem, checks if cluster is None or cluster.is_master else []))
    if cluster and not undecided:
        problems += _finds_problem(functools.partial(_steps, config, cluster))
    count = len(warnings.given)
    doubts = f"Nothing would stop a run, but read the {count} warning(s) above." if count else ""
    log.info("%s", f"{problems} check(s) found a problem." if problems else doubts or "All is well.")
    return 2 if problems else 0


def _finds_problem(check: Callable[[], None]) -> bool:
    try:
        check()
    except UsageError as error:
        log.error("%s", error)
        return True
    return False


def _devices_for_steps(config: Config, cpu: bool) -> "Cluster":
    """Sets up the devices as a launch would. It must come before any other check starts TensorFlow."""
    cluster = connect_for(config, cpu)
    if not cluster.on_gpu:
        run_passes_side_by_side(method_named(config.model.structure).parallel_passes)
    return cluster


def _steps(config: Config, cluster: "Cluster") -> None:
    from cyclegan_runner._internal.running.trial.trial import try_steps

    try:
        settings = config.trainer.model_copy(update={"n_gpus": cluster.replicas})
        try_steps(config.model_copy(update={"trainer": settings}), cluster)
    except Exception as error:
        failure = describe_error(error, cluster.size)
        if failure.stack:
            print_error(failure.stack)
        raise UsageError(failure.cause) from None


def _notifications(config: Config, send: bool) -> None:
    log_channels()
    if wants_privacy(config):
        log.info("The run will be private: it sends no picture, model or file name (notify.private).")
    if not send:
        return
    if setting("TELEGRAM_TOKEN") and not setting("TELEGRAM_CHAT_ID"):
        try:
            chats = "".join(f"\n  {line}" for line in recent_chats())
        except DeliveryError as error:
            raise UsageError(f"Telegram: {error}") from None
        raise UsageError(
            f"add your chat's line to .env:{chats}" if chats else "send your bot any message, then try again."
        )
    if not channels():
        raise UsageError("there is no channel to send a test message on.")
    delivered = notify(f"{config.exp.name} test\nMessages from {socket.gethostname()} will arrive here.")
    if failed := [name for name, arrived in delivered.items() if not arrived]:
        raise UsageError(f"the test message did not reach {' or '.join(failed)}.")
    log.info("A test message went to %s.", ", ".join(delivered))


def _trackers(config: Config) -> None:
    if services := services_of(config):
        log.info("Trackers: %s installed. Nothing was sent.", " and ".join(services))


def _devices() -> None:
    gpus = ", ".join(describe_gpu(index) for index in range(len(visible_gpus())))
    log.info("Devices: %s. TensorFlow %s.", gpus or "the CPU only", load_tensorflow().__version__)


def _horovod() -> None:
    if not horovod_is_installed():
        log.info("Horovod: not installed. It is needed only for --horovod; build it with %s", horovod_installer())
        return
    try:
        from cyclegan_runner._internal.services.cluster.horovod import back_ends
    except Exception as error:  # A build for another TensorFlow fails in the dynamic loader.
        raise UsageError(f"Horovod does not load ({error}). Build it again: {horovod_installer()}") from None
    log.info("Horovod: installed, with %s.", ", ".join(back_ends()))


def _images(config: Config, survey: Survey | None, undecided: UsageError | None) -> None:
    if undecided:
        raise undecided
    if is_plugin(config.dataset.data_loader.type):
        loader = make_loader(config, connect_if_free)
        for index in with_progress(range(loader.epoch_size), loader.epoch_size, "Reading"):
            loader.sample(index)
        log.info("Data: read %d samples.", loader.epoch_size)
        return
    if bad := named_by(config, "dataset.data_loader.type").count_bad_images(config.dataset):
        raise UsageError(
            f"{bad} image(s) cannot be used. Training does without them, unless they are over 5 % of a domain. "
            "`evaluate` refuses bad test images."
        )
    _save_sheet(make_loader(config))
    if survey and survey.misalignment:
        caption = "Each input in green, under its target in magenta, before and after alignment"
        _save(draw_sheet(survey.misalignment.overlays), config, "alignment", caption)
        if survey.misalignment.matters and not config.model.align:
            log.warning("%s, which blurs what a model learns. Set model.align=true.", survey.misalignment)


def _save_sheet(loader: BaseDataLoader) -> None:
    samples = [loader.sample(index) for index in range(_SHEET_COLUMNS)]
    rows = {}
    for name in samples[0]:
        row = flat(np.stack([sample[name] for sample in samples]))
        rows[name.upper() if name in "ab" else name] = 2 * row - 1 if name.startswith("mask_") else row
    _save(draw_sheet(rows), loader.config, "check", "What the networks will see")


def _save(sheet: Image.Image, config: Config, name: str, what: str) -> None:
    file = Path(config.exp.experiment_dir, f"{config.exp.name}-{name}.png")
    try:
        with atomically(file) as partial:
            partial.touch()
            data_audience(config.dataset, file).restrict(partial)
            sheet.save(partial, "PNG")
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}. Set exp.experiment_dir.") from None
    log.info("%s: %s", what, file)


def _model(reads: PluginReads) -> None:
    config = reads.config
    connect_if_free()
    from cyclegan_runner._internal.services.cluster.cluster import Cluster

    loader = make_loader(config) if is_plugin(config.model.structure) or reads.warnings() else None
    model, trainer_class = make_model(config, loader)
    log.info("Networks: %s", ", ".join(f"{name} {net.count_params():,}" for name, net in model.networks.items()))
    if uses_frozen_features(config):
        log.info("Frozen features: weights in %s", RESNET18.find(config.model.features))
    if config.evaluation.freq and config.evaluation.features and model.exports.keys() & {"a2b", "b2a"}:
        log.info("Scores: weights in %s", DINOV2.find(config.evaluation.features))
        if config.evaluation.inception:
            log.info("FID: weights in %s", find_inception(config.evaluation.inception))
    if loader and reads.warnings():  # A plugin may read these keys only in its step.
        trainer = trainer_class(model, loader, Cluster())
        trainer.callbacks = [_OneStep()]
        trainer.train()
    for warning in reads.warnings():
        log.warning("%s", warning)


class _OneStep(Callback):
    def on_step(self, trainer: "BaseTrainer") -> None:
        trainer.request_stop("check")

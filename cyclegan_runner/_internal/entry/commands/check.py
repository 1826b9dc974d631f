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
from cyclegan_runner._internal.ground.config.cautions import flattering_scores, keys_without_effect
from cyclegan_runner._internal.ground.config.combinations import check_config
from cyclegan_runner._internal.ground.config.editable import request_of
from cyclegan_runner._internal.ground.config.limits import refuse_absurd_counts, refuse_if_images_are_too_large
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.log.console import NewWarnings, log, print_error, with_progress
from cyclegan_runner._internal.ground.log.secrets import setting
from cyclegan_runner._internal.ground.methods.method import Method, OpaqueMethod
from cyclegan_runner._internal.ground.methods.networks import uses_frozen_features
from cyclegan_runner._internal.ground.system.atomic import atomically
from cyclegan_runner._internal.ground.system.project import horovod_installer
from cyclegan_runner._internal.results.tracking.tracker import services_of
from cyclegan_runner._internal.running.callbacks.sheet import Sheet, draw_sheet, with_labels
from cyclegan_runner._internal.running.launch.pretrained import surveyed_after_pretrained
from cyclegan_runner._internal.running.watchdog.causes import describe_error
from cyclegan_runner._internal.services.cluster.connect import connect_for, connect_if_free
from cyclegan_runner._internal.services.cluster.cores import divide_cores
from cyclegan_runner._internal.services.cluster.devices import (
    describe_gpu,
    load_tensorflow,
    visible_gpus,
)
from cyclegan_runner._internal.services.cluster.launcher import horovod_is_installed
from cyclegan_runner._internal.services.dataset.annotations.annotations import LABELS
from cyclegan_runner._internal.services.dataset.dataset import Dataset
from cyclegan_runner._internal.services.downloads.hub import DINOV2, RESNET18, find_inception
from cyclegan_runner._internal.services.notify.bot_api import recent_chats
from cyclegan_runner._internal.services.notify.channels import channels, log_channels, notify
from cyclegan_runner._internal.services.notify.delivery import DeliveryError
from cyclegan_runner._internal.services.notify.privacy import HOW_TO_SEND, wants_privacy
from cyclegan_runner._internal.services.pictures.view import flat
from cyclegan_runner._internal.training.plugins.loading import method_of
from cyclegan_runner._internal.training.plugins.registry import make_loader, make_model, planned_method
from cyclegan_runner._internal.training.survey.survey import Survey
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.utils.config import process_config
from cyclegan_runner.utils.errors import UsageError
from cyclegan_runner.utils.schema import Config

if TYPE_CHECKING:
    from cyclegan_runner._internal.services.cluster.cluster import Cluster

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
    with NewWarnings() as warnings:
        return _check(flags, warnings)


def _check(flags: argparse.Namespace, warnings: NewWarnings) -> int:
    if not flags.step and (flags.horovod or flags.gpus != 1):
        raise UsageError("--horovod and --gpus choose the devices for --step. Add that flag.")
    apply_data_arguments(flags)
    request = request_of(process_config(flags.config, flags.horovod, flags.gpus, overrides=flags.rest, cpu=flags.cpu))
    request = request.with_choices({}, planned_method(request))
    dataset, survey, undecided = Dataset(request.config.dataset), None, None
    try:
        request, survey = surveyed_after_pretrained(request, dataset, thorough=True)
    except UsageError as error:  # The checks that need no data can still be made.
        undecided = error
    config, method = request.config, planned_method(request)
    dataset = dataset.with_settings(config.dataset)
    check_config(config, method)
    refuse_absurd_counts(config)
    refuse_if_images_are_too_large(config, method)
    cluster = _devices_for_steps(config, flags.cpu) if flags.step else None
    log.info(
        "Config: %s, %s on %s", config.exp.name, config.model.structure, config.dataset.path or "the given folders"
    )
    if survey:
        for line in survey.lines():
            log.info("%s", line)
    for warning in (*keys_without_effect(config, method).values(), *flattering_scores(config, method)):
        log.warning("%s", warning)
    checks: list[Callable[[], None]] = [
        lambda: _notifications(config, dataset, flags.notify),
        lambda: _trackers(config),
        lambda: _devices(flags.cpu),
        _horovod,
        lambda: _images(config, dataset, survey, undecided),
        lambda: _model(config, method, dataset),
    ]
    problems = sum(map(_finds_problem, checks if cluster is None or cluster.is_master else []))
    if cluster and not undecided:
        problems += _finds_problem(functools.partial(_steps, config, cluster, dataset))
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
        divide_cores(config, method_of(config), cluster.local_replicas)
    return cluster


def _steps(config: Config, cluster: "Cluster", dataset: Dataset) -> None:
    from cyclegan_runner._internal.running.trial.trial import try_steps

    try:
        try_steps(config.with_keys({"trainer.n_gpus": cluster.replicas}), cluster, dataset)
    except Exception as error:
        failure = describe_error(error, cluster.size)
        if failure.stack:
            print_error(failure.stack)
        raise UsageError(failure.cause) from None


def _notifications(config: Config, dataset: Dataset, send: bool) -> None:
    log_channels()
    if wants_privacy(config, dataset.listing):
        log.info("%s", HOW_TO_SEND)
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


def _devices(cpu: bool) -> None:
    if cpu:
        connect_if_free(cpu=True)
    gpus = ", ".join(describe_gpu(index) for index in range(0 if cpu else len(visible_gpus())))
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


def _images(config: Config, dataset: Dataset, survey: Survey | None, undecided: UsageError | None) -> None:
    if undecided:
        raise undecided
    if is_plugin(config.dataset.data_loader.type):
        loader = make_loader(config, connect_if_free)
        for index in with_progress(range(loader.epoch_size), loader.epoch_size, "Reading"):
            loader.sample(index)
        log.info("Data: read %d samples.", loader.epoch_size)
        return
    if bad := dataset.count_bad_images():
        raise UsageError(
            f"{bad} image(s) cannot be used. Training does without them, unless they are over 5 % of a domain. "
            "`evaluate` refuses bad test images."
        )
    _save(_sheet_of(make_loader(config, dataset=dataset)), config, dataset, "check", "What the networks will see")
    if survey and survey.misalignment:
        caption = "Each input in green, under its target in magenta, before and after alignment"
        _save(draw_sheet(Sheet(survey.misalignment.overlays)), config, dataset, "alignment", caption)
        if survey.misalignment.matters and not config.model.align:
            log.warning("%s, which blurs what a model learns. Set model.align=true.", survey.misalignment)


def _sheet_of(loader: BaseDataLoader) -> Image.Image:
    samples = [loader.sample(index) for index in range(_SHEET_COLUMNS)]
    rows, names = dict[str, np.ndarray](), list[str]()
    for name in samples[0]:
        row = flat(np.stack([sample[name] for sample in samples]))
        if name == LABELS:
            rows["A with its labels"], names = with_labels(rows["A"], row, loader.config.dataset.classes)
        else:
            rows[name.upper() if name in "ab" else name] = 2 * row - 1 if name.startswith("mask_") else row
    return draw_sheet(Sheet(rows, names=names))


def _save(sheet: Image.Image, config: Config, dataset: Dataset, name: str, what: str) -> None:
    file = Path(config.exp.experiment_dir, f"{config.exp.name}-{name}.png")
    try:
        with atomically(file) as partial:
            partial.touch()
            dataset.audience(file).restrict(partial)
            sheet.save(partial, "PNG")
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}. Set exp.experiment_dir.") from None
    log.info("%s: %s", what, file)


def _model(config: Config, method: Method, dataset: Dataset) -> None:
    connect_if_free()
    model, _ = make_model(config, make_loader(config, dataset=dataset) if isinstance(method, OpaqueMethod) else None)
    log.info("Networks: %s", ", ".join(f"{name} {net.count_params():,}" for name, net in model.networks.items()))
    if uses_frozen_features(config, method):
        log.info("Frozen features: weights in %s", RESNET18.find(config.model.features))
    if config.evaluation.freq and config.evaluation.features and model.exports.keys() & {"a2b", "b2a"}:
        log.info("Scores: weights in %s", DINOV2.find(config.evaluation.features))
        if config.evaluation.inception:
            log.info("FID: weights in %s", find_inception(config.evaluation.inception))

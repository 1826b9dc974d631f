"""The training loop."""

import contextlib
import dataclasses
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from keras import ops

from cyclegan_runner._internal.ground.activity import (
    CALLBACKS,
    FIRST_STEP,
    READING,
    SETTING_UP,
    STEP,
    WAITING,
    Activity,
)
from cyclegan_runner._internal.ground.log.console import log
from cyclegan_runner._internal.ground.run_errors import outage_patience
from cyclegan_runner._internal.services.cluster.cluster import Cluster
from cyclegan_runner._internal.services.runs import state as named
from cyclegan_runner._internal.services.step.schedule import epoch_is_due, epoch_is_scored, lr_factor
from cyclegan_runner.base._average import WeightAverage
from cyclegan_runner.base._faults import Faults
from cyclegan_runner.base._finite import LossRecord
from cyclegan_runner.base._group import Group
from cyclegan_runner.base._metrics_rows import MetricsRows
from cyclegan_runner.base._numerics import choose_numerics
from cyclegan_runner.base._prefetch import Feed, Inputs
from cyclegan_runner.base._step import Step
from cyclegan_runner.base.base_data_loader import BaseDataLoader
from cyclegan_runner.base.base_model import BaseModel, Batch, Losses
from cyclegan_runner.base.callback import Callback, State
from cyclegan_runner.base.progress import Progress
from cyclegan_runner.base.rng import Rng

__all__ = ["BaseTrainer"]

Model = TypeVar("Model", bound=BaseModel)
_UNTIMED_STEPS = 3  # These compile, tune kernels and fill the caches.


class BaseTrainer(ABC, Generic[Model]):
    """Runs the training loop for a model. A subclass writes `step`, and calls `update` there for each optimizer group.

    The builder makes the trainer, so a subclass keeps the constructor's arguments.

    Args:
        model: The method's networks and losses.
        data_loader: The source of the samples.
        cluster: The devices and processes that train together.

    Example:
        class DenoiserTrainer(BaseTrainer):
            def step(self, batch, rng):
                self.update("main", self.model.losses, batch, rng)
    """

    def __init__(self, model: Model, data_loader: BaseDataLoader, cluster: Cluster) -> None:
        self.model = model
        self.data_loader = data_loader
        self.cluster = cluster
        self.config = model.config
        settings = self.config.trainer
        self.global_batch = settings.batch_size * cluster.replicas
        steps = settings.steps_per_epoch
        self.progress = Progress(epoch_size=data_loader.epoch_size if steps == "auto" else steps * self.global_batch)
        self.callbacks: list[Callback] = []
        self.scores: dict[str, float] = {}
        """What callbacks have measured after this step. It is logged under `eval/`."""
        self.sample_sheet: Path | None = None
        """The sample sheet that was drawn after this step, if one was."""
        self.stop_reason: str | None = None
        """Set on all ranks at once when they have agreed to stop."""
        self.seconds_per_step: float | None = None
        """This launch's average, from its second step on, with all that happens between the steps."""
        self.activity = SETTING_UP
        """What this rank is doing, by which the watchdog tells slow work from a hang. `busy` sets it."""

        self._stop_wish: str | None = None
        self._first_step_end: tuple[float, int] | None = None  # The time, and that step's number.
        self._held_faults = Faults(cluster)
        self._last_save = 0.0
        self._lr_factor = 1.0
        jit = choose_numerics(model, cluster)
        with cluster.scope():
            scale_loss = settings.precision == "mixed_float16"
            self._groups = {
                name: Group(name, *group, cluster, scale_loss) for name, group in model.optimizer_groups.items()
            }
            averaged = settings.average != "none"
            self._average = WeightAverage(settings, model.exports) if averaged else None
        self._compiled_step = Step(self._whole_step, self._groups, self._average, cluster, settings, jit)
        self._record = LossRecord(self._compiled_step, data_loader, self.global_batch, settings.log_every)

    def train(self) -> None:
        """Trains until the last epoch ends, or until asked to stop."""
        try:
            self._call_callbacks(lambda callback: callback.on_start(self))  # These may still change the schedule.
            rows, self._last_save = MetricsRows(self.progress, self._record), time.monotonic()
            with contextlib.closing(Feed(self.config, self.data_loader, self.cluster)) as feed:
                while not (self.finished or self.stop_reason):
                    self.activity = READING
                    inputs = feed.read(self.progress)
                    self.activity = STEP if self._first_step_end else FIRST_STEP
                    self._take_step(inputs.result())
                    self._work_between_steps(feed, rows)
            with self.busy("finishing"):
                self._call_callbacks(lambda callback: callback.on_end(self))
        except BaseException as error:
            first = self._held_faults.first if isinstance(error, Exception) else None
            self._report_failure(first or error)
            if first and first is not error:  # The save after the first error has failed too. Report the first.
                raise first from first.__cause__
            raise

    def time_steps(self, seconds: float) -> float:
        """Measures the speed by training for a while without callbacks, and then restores the state.

        All ranks call it together.

        Args:
            seconds: About how long to train.

        Returns:
            The seconds that one step takes.
        """
        state, feed = self.state(), Feed(self.config, self.data_loader, self.cluster)
        steps, began = -_UNTIMED_STEPS, 0.0
        try:
            while not self.cluster.maximum([int(steps > 0 and time.monotonic() - began > seconds)])[0]:
                packed = self._compiled_step(feed.read(self.progress).result())
                self.progress, steps = self.progress.advanced(self.global_batch), steps + 1
                if steps == 0:
                    packed.numpy()  # Waits for the device.
                    began = time.monotonic()
            packed.numpy()
            return (time.monotonic() - began) / steps
        finally:
            feed.close()
            self.load_state(state)

    @abstractmethod
    def step(self, batch: Batch, rng: Rng) -> None:
        """Takes one training step on one device's batch, by calling `update`.

        It is traced once, and then runs as a graph. So use `keras.ops`, and no Python `if` on a tensor.

        Args:
            batch: The loader's samples as tensors by name, each with a first axis of `trainer.batch_size`.
            rng: The source of all of the step's random numbers. Any other source would make a resume inexact.
        """

    def update(self, group: str, loss_fn: Callable[[Batch, Rng], tuple[Losses, Any]], batch: Batch, rng: Rng) -> Any:
        """Takes one optimizer step on the sum of some losses. Call it inside `step`.

        Gradients are averaged over all devices. The step is skipped if a loss or a gradient is not finite.

        Args:
            group: The optimizer group whose networks change, as named in `BaseModel.add_group`.
            loss_fn: A loss method, which takes `(batch, rng)` and returns `(losses, outputs)`.
            batch: The batch for `loss_fn`. It may have further keys, such as the outputs of an earlier update.
            rng: The step's `Rng`.

        Returns:
            The `outputs` of `loss_fn`, which were computed before the weights changed.
        """
        return self._compiled_step.update(group, loss_fn, batch, rng)

    @property
    def finished(self) -> bool:
        """Whether the last epoch has ended."""
        return self.progress.epochs_done >= self.config.trainer.num_epochs

    @property
    def learning_rates(self) -> dict[str, float]:
        """The learning rates of the last step, by optimizer group."""
        return {name: group.settings.lr * self._lr_factor for name, group in self._groups.items()}

    def losses(self) -> dict[str, float]:
        """Returns the last step's losses by name, averaged over the devices. It waits for the device.

        Raises:
            RunError: A step has had a NaN or an infinity.
        """
        return self._record.latest()

    def recent_losses(self) -> dict[str, float]:
        """Returns losses to display. It never raises, and never waits for a GPU, where they are a few steps old."""
        return self._record.peek(wait=not (self.cluster.on_gpu and self.seconds_per_step))

    def request_stop(self, reason: str) -> None:
        """Asks all ranks to save and stop after the next step. Any rank or thread may call it.

        Args:
            reason: Why, in a few words. It becomes `stop_reason`.
        """
        self._stop_wish = self._stop_wish or reason

    def averaged_weights(self) -> contextlib.AbstractContextManager[None]:
        """Returns a `with` block in which the exported networks hold their averaged weights.

        It does nothing if `trainer.average` is off.
        """
        return self._average.swapped_in() if self._average else contextlib.nullcontext()

    @contextlib.contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        """Marks slow work in a callback, so that it is not taken for a hang.

        Args:
            doing: What the `with` block does, such as "drawing samples".
        """
        before, self.activity = self.activity, Activity(doing, slow=True)
        try:
            yield
        finally:
            self.activity = before

    def state(self) -> State:
        """Returns every array that a resume needs, as `part/name`. All ranks call it together."""
        state = {key: np.asarray(variable.numpy()) for key, variable in self._variables().items()}
        return state | named.prefixed("progress", {k: np.array(v) for k, v in vars(self.progress).items()})

    def load_state(self, state: State) -> None:
        """Restores what `state` returned. A subclass that has state of its own extends both."""
        variables = self._variables()
        for part in ("weights", "optimizers"):
            named.assign_all(named.under(part, variables), named.under(part, state), f"the checkpoint's {part}")
        for key in variables.keys() & state.keys():  # Averaging or loss scaling may have been switched on or off.
            if not key.startswith(("weights/", "optimizers/")):
                variables[key].assign(state[key])
        counters = {name: int(value) for name, value in named.under("progress", state).items()}
        self.progress = dataclasses.replace(self.progress, **counters).resized(self.progress.epoch_size)

    def _whole_step(self, batch: Batch, rng: Rng) -> None:
        for group, losses in self.model.first_updates.items():
            batch = batch | {f"{group}_updates": ops.cast(self._groups[group].optimizer.iterations, "float32")}
            self.update(group, losses, batch, rng)
        self.step(batch, rng)

    def _variables(self) -> named.Variables:
        variables = named.prefixed("weights", named.weights_of(self.model.networks))
        for name, group in self._groups.items():
            variables |= named.numbered(f"optimizers/{name}", group.optimizer.variables)
            if group.loss_scale:
                variables |= named.prefixed(f"loss_scale/{name}", vars(group.loss_scale))
        if self._average:
            variables |= named.prefixed("average", self._average.means | {"count": self._average.count})
        return variables

    def _call_callbacks(self, hook: Callable[[Callback], None]) -> None:
        for callback in self.callbacks:
            hook(callback)

    def _call_every_callback(self, hook: Callable[[Callback], None]) -> None:
        """Calls the rest even if one raises, so that the step's work is complete when the state is saved."""
        for callback in self.callbacks:
            with self._held_faults.held_back():
                hook(callback)

    def _work_between_steps(self, feed: Feed, rows: MetricsRows) -> None:
        faults, settings = self._held_faults, self.config.trainer
        self._call_every_callback(lambda callback: callback.on_step(self))
        self.activity = READING
        goes_on = not (self.finished or self._stop_wish or faults.first)
        is_away, save_is_old, has_failed = self._vote_with_ranks(goes_on and faults.data_is_away(feed, self.progress))
        if self.progress.epoch_ended:
            self._call_epoch_hooks()
        if self.cluster.is_master:
            self._call_on_log(rows.after_step(self))
        if self.progress.epoch_ended or self.progress.step % settings.log_every == 0:
            self.activity = WAITING
            has_failed = faults.are_on_any_rank()
        if has_failed or is_away or save_is_old or self._save_is_due():
            self._call_on_save()
            if faults.are_on_any_rank():
                faults.raise_first()
        if is_away and not self.stop_reason:
            self.activity = READING
            patience = outage_patience(settings.stall_minutes)
            faults.wait_for_data(feed, self.progress, patience, lambda: bool(self._stop_wish))
            self._vote_with_ranks(False)

    def _vote_with_ranks(self, data_is_away: bool) -> list[int]:
        """Agrees with the other ranks whether to stop. Signals and clocks differ, but all save after the same step.

        Returns whether any rank's data is away, whether the last checkpoint is too old, and whether any has failed.
        """
        self.activity = WAITING
        save_is_old = time.monotonic() - self._last_save >= 60 * self.config.trainer.save_checkpoint_minutes
        votes = (self._stop_wish, data_is_away, save_is_old, self._held_faults.first is not None)
        stop, *others = self.cluster.maximum([int(bool(vote)) for vote in votes])
        if stop:
            self.stop_reason = next(filter(None, self.cluster.gather(self._stop_wish)))
        self.activity = CALLBACKS
        return others

    def _call_epoch_hooks(self) -> None:
        self._call_every_callback(lambda callback: callback.on_epoch_end(self))
        if sheet := self.sample_sheet:
            self._call_every_callback(lambda callback: callback.on_samples(self, sheet))
        if self.scores and epoch_is_scored(self):
            self._call_every_callback(lambda callback: callback.on_scores(self))

    def _call_on_log(self, row: dict[str, float] | None) -> None:
        if row:
            self._call_every_callback(lambda callback: callback.on_log(self, dict(row)))

    def _save_is_due(self) -> bool:
        scheduled = epoch_is_due(self, self.config.trainer.save_checkpoint_freq)
        return scheduled or bool(self.stop_reason) or epoch_is_scored(self)  # A scored epoch may turn out the best.

    def _call_on_save(self) -> None:
        self.losses()  # Raises if a step was not finite, so that no checkpoint hides it.
        with self.busy("saving a checkpoint"):
            self._call_every_callback(lambda callback: callback.on_save(self))
        self._last_save = time.monotonic()

    def _report_failure(self, error: BaseException) -> None:
        """Calls every `on_failure`. An error in one of them is only logged, so that the first error is kept."""
        for callback in self.callbacks:
            try:
                callback.on_failure(self, error)
            except BaseException as later:
                log.warning("%s.on_failure also failed: %r", type(callback).__name__, later)

    def _take_step(self, inputs: Inputs) -> None:
        self._lr_factor = lr_factor(self.config.trainer, self.progress, self.global_batch)
        packed = self._compiled_step(inputs)
        self.progress = self.progress.advanced(self.global_batch)
        self._record.add(self.progress, packed)
        self.scores, self.sample_sheet, self.activity = {}, None, CALLBACKS
        if self._first_step_end:
            then, step_then = self._first_step_end
            self.seconds_per_step = (time.monotonic() - then) / (self.progress.step - step_then)
        else:
            self._first_step_end = (time.monotonic(), self.progress.step)

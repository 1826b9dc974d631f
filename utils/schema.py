"""The config keys: their types, defaults and descriptions. A method declares its own keys in `ground/methods/`.

The tables in docs/configuration.md are generated from both.
"""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from cyclegan_runner._internal.ground.keys import NUMBER, Amount, Count, Fraction, Positive, Section, Whole
from cyclegan_runner._internal.ground.methods.table import METHOD_KEYS

__all__ = [
    "Config",
    "DatasetConfig",
    "DiscriminatorConfig",
    "EvaluationConfig",
    "ExpConfig",
    "GeneratorConfig",
    "LoaderConfig",
    "MlflowConfig",
    "ModelConfig",
    "NotifyConfig",
    "OptimizerConfig",
    "TrackingConfig",
    "TrainerConfig",
    "WandbConfig",
]

MAX_MEGAPIXELS = 250  # Also the default of `translate` and `read_image`.
MAX_CLASSES = 2048
NOT_IN_WANDB_PROJECTS = r"[/\\#?%:]"


def _folder_name(name: str) -> str:
    if not name or name != name.strip() or name.startswith(".") or re.search(r"[/\\\x00-\x1f\x7f-\x9f]", name):
        raise ValueError("expected a folder's name: no slash, control character, leading dot or outer space")
    if len(name.encode()) > 200:
        raise ValueError("expected at most 200 bytes")
    return name


def _wandb_project(name: str) -> str:
    if re.search(NOT_IN_WANDB_PROJECTS, name):
        raise ValueError("expected a name without / \\ # ? % or :")
    return name


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("expected [low, high], with low below high")
    return bounds


def _names_a_case(pattern: str) -> str:
    if "{case}" not in pattern or pattern.startswith(("/", "~", "../")):
        raise ValueError("expected a path inside the data set with {case} in it, such as {case}_MR.nii.gz")
    return pattern


def _has_both_domains(match: dict[str, Any]) -> dict[str, Any]:
    if len(match) < 2:
        raise ValueError("expected a pattern for a and one for b")
    return match


def _expand_home(path: Any) -> Any:
    return os.path.expanduser(path) if isinstance(path, str | os.PathLike) else path


FilePath = Annotated[str, Field(min_length=1), BeforeValidator(_expand_home)]
ValueRange = Annotated[tuple[float, float], AfterValidator(_ascending)]
RangeChoice = ValueRange | Literal["auto", "per_channel"] | None
DomainRange = RangeChoice | Annotated[tuple[ValueRange, ...], Field(min_length=1)]  # Or one range for each channel.
Pattern = Annotated[str, AfterValidator(_names_a_case)]
Patterns = Pattern | Annotated[tuple[Pattern, ...], Field(min_length=1)]
Options = dict[str, Any]


class Plugin(Section):
    """A function or class of the user's own, with its options."""

    use: str
    """`file.py:name`."""
    options: Options = {}
    """Passed to it as keyword arguments."""


class WeightedPlugin(Plugin):
    """A loss of the user's own, with its options and its weight."""

    weight: Amount = 1
    """Multiplies the loss."""


class ExpConfig(Section):
    """The `exp` keys: the run's name, folder and seed."""

    name: Annotated[str, AfterValidator(_folder_name)]
    """The run folder is `<experiment_dir>/<name>`."""
    label: str | None = None
    """The run's name in tables and figures. By default `name`."""
    experiment_dir: FilePath = "experiments"
    """Holds the run folders."""
    seed: Annotated[Whole, Field(lt=2**32)] = 0
    """Seeds weights, data order, augmentation and every other random draw."""
    if_exists: Literal["refuse", "archive"] = "refuse"
    """What a fresh start does in a used folder. `archive` renames it to `<name>.<time>`."""
    auto: bool = False
    """Choose the method, networks, crop, batch, precision and scoring that are not set. `extends: auto` sets it."""
    source_dir: str | None = None
    """This launch's copy of the code."""


class LoaderConfig(Section):
    """The `dataset.data_loader` keys: which loader reads the images, and how it augments them."""

    type: str = "cyclegan"
    """`cyclegan` (unpaired), `paired`, or `file.py:Class`."""
    num_proc: Count | Literal["auto"] = "auto"
    """Parallel decoders. Never changes the result."""
    fit_resize: bool = True
    """Scale, keeping the aspect, until the image covers crop × ratio. Off: crop at native resolution."""
    random_fit: bool = False
    """Draw the ratio for each image, from 1 up to `random_fit_max_ratio`."""
    random_fit_max_ratio: Annotated[float, Field(ge=1, le=16), NUMBER] = 1.117
    """The ratio: 1.117 scales to 286 for a crop of 256."""
    window: Count | None = None
    """Train on random squares of this side, cut from each crop. `image_size` still sets the pictures' scale."""
    random_flip: bool = True
    """Flip left to right, half of the time. The survey turns it off if the pairs have a direction."""
    random_turn: bool = False
    """Also flip top to bottom and the order of the slices, and swap the sides of a square crop, each half the time."""
    random_brightness: bool = False
    """Shift by up to ±5 % of the range."""
    random_contrast: bool = False
    """Stretch by up to ±10 %."""
    pair_order: Literal["ab", "ba", "ba_halves"] = "ab"
    """`ba` swaps the domains: the halves of side-by-side images, or two folders."""
    options: Options = {}
    """Free-form settings for your own loader."""


class DatasetConfig(Section):
    """The `dataset` keys: where the images are, and their size and range."""

    name: str | None = None
    """A folder in `datasets/`. Setting it clears an inherited `path`."""
    path: FilePath | None = None
    """The data set's folder; by default `datasets/<name>`. Setting it clears an inherited `name`."""
    train_a: FilePath | None = None
    """Domain A's training images, in place of `<path>/trainA`."""
    train_b: FilePath | None = None
    """In place of `<path>/trainB`."""
    test_a: FilePath | None = None
    """In place of `<path>/testA`."""
    test_b: FilePath | None = None
    """In place of `<path>/testB`."""
    val_a: FilePath | None = None
    """In place of `<path>/valA`."""
    val_b: FilePath | None = None
    """In place of `<path>/valB`."""
    match: Annotated[dict[Literal["a", "b"], Patterns], AfterValidator(_has_both_domains)] | None = None
    """Domains by name: `{a: "{case}_MR.nii.gz", b: "{case}_CT.nii.gz"}`. A list, or a `*`, stacks files as channels."""
    ignore: tuple[str, ...] = ()
    """Leave out the files that have one of these words in their name or sub-folder, such as `[masks]`. Surveyed."""
    screen: bool = True
    """Name and leave out each file that is unlike the rest of its domain, and each pair that does not fit."""
    group_by_name: bool = True
    """Hold out all files of a sub-folder, a BIDS subject or a name such as `p03_*` together."""
    test_fraction: Fraction = 0.0
    """With no test folders, hold out this share of the cases. Surveyed, with `match` or `extends: auto`."""
    val_fraction: Fraction | Literal["auto"] = 0.0
    """With no validation folders, hold out this share of the training files. With scoring on, `auto`: about a tenth."""
    folds: Whole = 0
    """For cross-validation: into how many parts the training cases are divided. `--folds` sets it."""
    fold: Whole = 0
    """Which of those parts is this run's test set, from 1. `--folds` sets it."""
    splits_may_overlap: bool = False
    """Also train on files and patients that are held out, and let test images pick the best model. Scores flatter."""
    masks_a: FilePath | None = None
    """A mask for each training image of A, under the same name. White marks what `keep_weight` keeps."""
    masks_b: FilePath | None = None
    """The same for B."""
    annotations: FilePath | None = None
    """A's [labels](labels.md): its class folders, a folder of masks or of YOLO files, or a COCO file. Surveyed."""
    classes: Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], Field(max_length=MAX_CLASSES)] = ()
    """The names of the annotations' classes. Any other class counts in no loss. Surveyed."""
    regions: FilePath | None = None
    """Where a paired loss and the paired scores count: a folder of masks named as the cases, or `{case}/mask.mha`."""
    pairs_a: FilePath | None = None
    """A few images of A whose true translations are known. Surveyed, as `<path>/pairsA`."""
    pairs_b: FilePath | None = None
    """Those translations, under the same names."""
    image_size: Count | tuple[Count, Count] | tuple[Count, Count, Count] = 256
    """The training crop: a number, or `[height, width]`; or `[depth, height, width]` for 3-D networks."""
    neighbours: Annotated[Whole, Field(le=16)] = 0
    """2.5-D: the networks also see this many slices on each side."""
    channels: Count | tuple[Count, Count] = 3
    """A number, or `[A, B]`. Surveyed."""
    value_range: RangeChoice | tuple[DomainRange, DomainRange] = None
    """`[low, high]`, `per_channel` or `auto` (each file's own), `null` (its type's), or `[A, B]`. Surveyed."""
    unclipped: tuple[Literal["a", "b"], ...] = ()
    """The domains whose values beyond `value_range` are kept, apart from hot pixels and padding. Surveyed."""
    no_data: Annotated[float, NUMBER] | Literal["nan"] | None = None
    """The value that means "not measured" in a pair's target, or `nan`. Such pixels count in no loss and no score."""
    labels: tuple[Literal["a", "b"], ...] = ()
    """The domains that are label maps: never blended or jittered, and results keep to their classes."""
    pages: Literal["auto", "channels", "slices"] = "auto"
    """What a TIFF's pages are, a NIfTI's fourth axis or an array's third. Surveyed; `auto` goes by each file."""
    slice_axis: Literal["auto", "axial", "coronal", "sagittal"] | Annotated[Whole, Field(le=2)] = "auto"
    """Across which axis a volume is cut: the body's, or the array's 0 to 2. Surveyed; `auto` is axial."""
    spacing: Positive | None = None
    """The size in mm of a pixel of a scan or stack, as the networks see it. Surveyed."""
    slice_spacing: Positive | None = None
    """The distance in mm between the slices that 2.5-D and 3-D networks see. Surveyed; `null` is each file's."""
    pixel_size: Positive | None = None
    """The pixel size of slides' tiles in µm, or of scenes' windows in metres. Surveyed; `null` is each file's."""
    enlarge: Positive | tuple[Positive, Positive, Positive] = 1
    """How many times as wide as their inputs the targets and results are, or `[slices, rows, columns]`. Surveyed."""
    crops_per_image: Count = 1
    """How many crops of each image make an epoch. Above 1, held-out images are scored in tiles. Surveyed."""
    calibrate: bool = True
    """Apply the offset that a GeoTIFF states, and ImageJ's calibration. Off: take the stored numbers."""
    correct_scenes: bool = True
    """Apply Sentinel-2's offset tags, and measure Mercator's pixels on the ground."""
    max_megapixels: Positive = MAX_MEGAPIXELS
    """The most that is decoded at once. A file that needs more is refused."""
    cache_megabytes: Whole = 2000
    """The most memory in each process for decoded pictures. More go to the disk. At 0 nothing is cached."""
    skip_formats: tuple[str, ...] = ()
    """Formats not to read, such as `[video]`. A skipped `animation` or `scene` is read as one ordinary picture."""
    data_loader: LoaderConfig = LoaderConfig()

    @property
    def crop(self) -> tuple[int, int]:
        """The training crop's height and width."""
        size = self.image_size
        return (size, size) if isinstance(size, int) else (size[-2], size[-1])

    @property
    def is_3d(self) -> bool:
        """Whether `image_size` has three numbers."""
        return not isinstance(self.image_size, int) and len(self.image_size) == 3

    @property
    def depth(self) -> int:
        """How many slices a sample of 2.5-D or 3-D has. It is 0 if samples are flat."""
        if not isinstance(self.image_size, int) and self.is_3d:
            return self.image_size[0]
        return 2 * self.neighbours + 1 if self.neighbours else 0

    @property
    def patch(self) -> tuple[int, ...]:
        """The crop, with the depth before it if there is one. Held-out samples have this shape, and channels."""
        return (self.depth, *self.crop) if self.depth else self.crop

    @property
    def training_patch(self) -> tuple[int, ...]:
        """A training sample's shape without its channels: `patch`, unless `data_loader.window` is smaller."""
        return (*self.patch[:-2], *(min(side, self.data_loader.window or side) for side in self.crop))

    def channels_of(self, domain: str) -> int:
        """Returns the number of channels of domain "a" or "b"."""
        return self.channels if isinstance(self.channels, int) else self.channels["ab".index(domain)]

    def range_of(self, domain: str) -> Any:
        """Returns the fixed `value_range` of domain "a" or "b": (low, high), one for each channel, or None."""
        chosen = self.range_choice(domain)
        return None if isinstance(chosen, str) else chosen

    def has_auto_range(self, domain: str) -> bool:
        """Whether each file of domain "a" or "b" is scaled by its own percentiles."""
        return isinstance(self.range_choice(domain), str)

    def range_choice(self, domain: str) -> DomainRange:
        """Returns what `value_range` says for domain "a" or "b"."""
        ranges: Any = self.value_range
        is_for_both = not isinstance(ranges, tuple) or isinstance(ranges[0], float)
        return ranges if is_for_both else ranges["ab".index(domain)]


class OptimizerConfig(Section):
    """The settings of one optimizer."""

    optimizer: str = "adam"
    """Any Keras optimizer, by name; or `conv_muon`, which is Muon for wide kernels and Adam for the rest."""
    lr: Amount = 0.0002
    """The learning rate, before the schedule."""
    beta1: Fraction = 0.5
    """The first moment's decay, for optimizers that have a `beta_1`."""
    beta2: Fraction | None = None
    """The second moment's decay. `null` is the optimizer's own, such as Adam's 0.999."""
    clipvalue: Amount = 0
    """Clip each averaged gradient value to ± this. 0 is off."""
    clipnorm: Amount = 0
    """Clip each variable's averaged gradient to this norm. 0 is off."""


class NetworkConfig(OptimizerConfig):
    """The keys that the generator and the discriminator both have."""

    filters: Count = 64
    """Width of the first convolution."""
    downsample: Literal["stride", "blur"] = "stride"
    """Strided convolutions, or CUT's blur filter."""
    init: Literal["normal", "xavier"] = "normal"
    """Weights from N(0, 0.02), or Xavier's with gain 0.02."""
    stages: Literal[3, 4] = 3
    """How many of the frozen ResNet-18's stages a `pretrained` network sees. The fourth knows what an object is."""
    depth_strides: tuple[Literal[1, 2], ...] = ()
    """3-D: for each halving of the image, 2 if the depth is halved too. By default, once voxels are near cubes."""
    options: Options = {}
    """Free-form settings for your own network."""


class GeneratorConfig(*METHOD_KEYS, NetworkConfig):  # type: ignore[misc]
    """The `model.generator` keys: the network, its optimizer, and the keys that each method declares."""

    model: str = "resnet"
    """`resnet`, `light`, `unet`, `plain_unet` (also 3-D), `pretrained`, `pretrained_unet`, or `file.py:name`."""
    blocks: Whole = 9
    """Residual blocks: 9, or 6 below 256 px. For a U-Net, how often it halves the image: up to 8, or 3 if plain."""
    dropout: bool = False
    """Dropout of 0.5, in training only."""
    upsample: Literal["transpose", "resize", "blur"] = "transpose"
    """Transposed convolutions; nearest-neighbour and a convolution (no checkerboards; `light`'s default); or CUT's."""
    noise: Annotated[Whole, Field(le=1024)] = 0
    """The length of the random vector that `pretrained` takes besides the image, and that `--variants` varies."""
    redraws: bool = False
    """`pretrained` draws each picture anew, as from labels to photos, and does not start from its input."""
    variety_weight: Amount = 2
    """Weight of the loss on variants that are too alike, for a generator that takes noise."""
    jitter: bool = False
    """Shift and mirror each translation a little before it is judged, so that nothing hides in the pixel grid."""
    brush: Literal["bold", "soft"] = "bold"
    """The painter's decoder. Stored runs may have `soft`: smaller and smooth, with a gate that never quite shuts."""
    keep_weight: Amount = 0
    """Weight of the mean change inside `dataset.masks_a` and `masks_b`. By default 10 if there are masks."""
    label_weight: Amount = 0
    """Weight of the loss for changing what `dataset.annotations` say. By default 1 if there are any."""


class DiscriminatorConfig(NetworkConfig):
    """The `model.discriminator` keys: the network and its optimizer."""

    model: str = "patchgan"
    """`patchgan`, `pretrained` (which sees `model.features`), or `file.py:function`."""
    layers: Count = 3
    """How many convolutions halve the image."""
    spectral_norm: bool = False
    """Spectral normalisation of each kernel, in place of instance norm."""


class ModelConfig(Section):
    """The `model` keys: the method and its networks."""

    structure: str = "cyclegan"
    """The [method](papers.md): a built-in one's name, or your own as `file.py:NAME`."""
    align: bool = False
    """Pairs are out of line: register each training target to its input, and learn from that."""
    pretrained: FilePath | dict[str, FilePath] | None = None
    """Start from a run, checkpoint, model or `{a2b: FILE, b2a: FILE}`, with its settings. A resume ignores it."""
    features: FilePath = "timm/resnet18.a1_in1k"
    """The pretrained networks' ResNet-18: a name on the Hugging Face Hub, or a folder. A resume ignores it."""
    gan_loss: Literal["lsgan", "hinge", "cross_entropy"] = "lsgan"
    """The adversarial loss."""
    diffaugment: tuple[Literal["color", "translation", "cutout"], ...] = ()
    """Differentiable augmentations of all that a discriminator sees, for small data sets."""
    losses: dict[str, WeightedPlugin] = {}
    """Your own generator losses, by name: `{use: file.py:function, weight: 1, options: {}}`."""
    options: Options = {}
    """Free-form settings for your own method."""
    generator: GeneratorConfig = GeneratorConfig()
    discriminator: DiscriminatorConfig = DiscriminatorConfig()


class TrainerConfig(Section):
    """The `trainer` keys: the run's length, schedule, checkpoints and speed."""

    num_epochs: Count = 200
    """An epoch is one pass over the larger domain, on any number of devices. With `minutes`: 2 × its square root."""
    steps_per_epoch: Count | Literal["auto"] = "auto"
    """Make an epoch this many updates instead."""
    minutes: Positive | None = None
    """Fit the schedule into this time, by setting `steps_per_epoch`. A finished run trains this much more."""
    max_steps: Count | None = None
    """Save and stop at this step of the run. Never taken from a checkpoint."""
    max_minutes: Positive | None = None
    """Save and stop after this long in this launch. Never taken from a checkpoint."""
    batch_size: Count = 1
    """Per device. The global batch is this × devices."""
    use_lr_decay: bool = True
    """Off: the learning rate stays constant."""
    decay_start_epoch: Amount = 100
    """The learning rate is constant for this many epochs: half of them, by default."""
    lr_schedule: Literal["linear", "cosine", "step"] = "linear"
    """How it then falls. `linear` and `cosine` reach zero at the end."""
    lr_step_epochs: Positive = 50
    """`step` lowers the rate when the decay starts, and then every so many epochs."""
    lr_step_factor: Fraction = 0.1
    """What `step` multiplies the rate by."""
    warmup_epochs: Amount = 0
    """Raise the rate linearly from zero over this many epochs."""
    scale_lr: Literal["none", "linear", "sqrt"] = "none"
    """Multiply the rate by the global batch, or by its square root."""
    gen_steps: Count = 1
    """Generator updates on each batch."""
    dis_steps: Count = 1
    """Discriminator updates on each batch."""
    fake_pool_size: Whole = 50
    """Earlier fakes kept for each discriminator. 0 is off."""
    label_smoothing: bool = False
    """Draw the discriminator's targets from 0.8–1 and 0–0.2."""
    average: Literal["none", "ema", "swa"] = "none"
    """Use averaged weights for samples, scores and saved models: an exponential or an equal average."""
    average_decay: Fraction = 0.999
    """The decay of `ema`, per step."""
    average_start_epoch: Amount = 0
    """Averaging begins after this many epochs."""
    save_checkpoint_freq: Count = 1
    """In epochs. The last epoch is always saved."""
    keep_checkpoint_freq: Count = 10
    """Keep every so many epochs' checkpoint, besides the newest two and the best."""
    save_checkpoint_minutes: Positive = 15
    """Also save mid-epoch when the last save is this old."""
    predict_freq: Count = 1
    """Write a sample sheet every so many epochs, and after the last."""
    log_every: Count = 50
    """Write metrics every so many steps, and at the last."""
    stall_minutes: Positive = 30
    """No progress for this long is a hang."""
    detect_anomaly: bool = False
    """Fail at the first op that makes a NaN or an infinity, and name it. Slow."""
    fast_kernels: bool = True
    """Use faster forms of the same layers where they win, which is on the CPU."""
    jit: bool | Literal["auto"] = "auto"
    """Compile the step and the scoring with XLA. `auto`: on a GPU only."""
    precision: Literal["float32", "mixed_bfloat16", "mixed_float16"] = "float32"
    """Mixed: inner convolutions and dense layers in 16 bits; outer ones, weights, norms and losses in float32."""
    recompute: bool = False
    """Compute activations again in the backward pass, to fit larger crops. The losses stay the same."""
    deterministic: bool = False
    """Make a GPU repeat bit for bit, as the CPU always does. Off lets cuDNN autotune."""
    profile: bool = False
    """Capture a TensorBoard trace of this launch's steps 3 to 5."""
    callbacks: dict[str, Plugin] = {}
    """Your own callbacks, by name: `{use: file.py:Class, options: {}}`."""
    use_horovod: bool = False
    """From `--horovod`."""
    n_gpus: Count = 1
    """The number of devices."""


class EvaluationConfig(Section):
    """The `evaluation` keys: when epochs are scored, and which score picks the best."""

    freq: Whole = 0
    """Score every so many epochs, and after the last. 0 is off."""
    begin_epoch: Count = 1
    """The first epoch that may be scored."""
    metric: str = "kid_dinov2"
    """The score that picks `models/best`. Against a truth: `mae`, or `correlation` if there are no units."""
    mode: Literal["auto", "min", "max"] = "auto"
    """Whether low or high is better. `auto` goes by [the score](scores.md), and is low for your own."""
    truth: bool | Literal["auto"] = "auto"
    """Whether unpaired data's held-out files of like names are pairs. `auto` looks whether they show the same thing."""
    features: FilePath | None = "facebook/dinov2-small"
    """DINOv2's weights: a name on the Hugging Face Hub, or a local folder. `null`: only the scores that need none."""
    inception: bool | FilePath = False
    """Also `fid` and `kid`, as in papers: `true` after `download inception`, or the weights' file."""
    max_images: Annotated[Count, Field(ge=2)] = 500
    """Score at most this many images of each domain."""
    metrics: dict[str, Plugin] = {}
    """Your own scores of translations, by name: `{use: file.py:function, options: {}}`."""


class NotifyConfig(Section):
    """The `notify` keys: messages besides the first and the last."""

    freq: Whole = 0
    """Send a progress message with the sample sheet every so many epochs. 0 is off."""
    warnings: bool | tuple[Literal["discriminator", "collapse", "unchanged", "inverted", "worsening"], ...] = True
    """Warn of a run that is going wrong: `false`, or a list of the kinds to keep."""
    private: bool | Literal["auto"] = "auto"
    """Send no picture, no model, and no text that could name a data file. `auto`: unless the data is a public set."""


class MlflowConfig(Section):
    """The `tracking.mlflow` keys."""

    tracking_uri: str | None = None
    """The server. By default `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the working folder."""
    experiment: str | None = None
    """By default `MLFLOW_EXPERIMENT_NAME`, or else `cyclegan-runner`."""


class WandbConfig(Section):
    """The `tracking.wandb` keys."""

    project: Annotated[str, Field(min_length=1, max_length=128), AfterValidator(_wandb_project)] | None = None
    """By default `WANDB_PROJECT`, or else `cyclegan-runner`."""
    entity: str | None = None
    """The team. By default your own."""
    group: str | None = None
    """By default the name of the run's sweep, if it has one."""
    tags: tuple[Annotated[str, Field(min_length=1, max_length=64)], ...] = ()
    """Labels for the run, of 1 to 64 characters each."""
    mode: Literal["online", "offline"] | None = None
    """`offline` writes files for `wandb sync`. By default `WANDB_MODE`, or else `online`."""


class TrackingConfig(Section):
    """The `tracking` keys: the services that get the config, curves, sample sheets and best model."""

    mlflow: bool | MlflowConfig = False
    """Log to MLflow: `true`, or its settings."""
    wandb: bool | WandbConfig = False
    """Log to Weights & Biases: `true`, or its settings."""


class Config(Section):
    """The whole config: checked, with all defaults filled in, and frozen."""

    exp: ExpConfig
    dataset: DatasetConfig = DatasetConfig()
    model: ModelConfig = ModelConfig()
    trainer: TrainerConfig = TrainerConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    notify: NotifyConfig = NotifyConfig()
    tracking: TrackingConfig = TrackingConfig()

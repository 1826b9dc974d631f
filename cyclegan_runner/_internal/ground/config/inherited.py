"""The keys that trained weights bring to a run that starts from them, with `model.pretrained`."""

from cyclegan_runner._internal.ground.config import tree
from cyclegan_runner._internal.ground.config.plugins import is_plugin
from cyclegan_runner._internal.ground.config.tree import Tree

# How the files became the networks' inputs and targets. A new key that changes what the networks see belongs here.
READING = (
    "dataset.channels",
    "dataset.value_range",
    "dataset.labels",
    "dataset.unclipped",
    "dataset.calibrate",
    "dataset.correct_scenes",
    "dataset.enlarge",
    "dataset.pages",
    "dataset.slice_axis",
    "dataset.spacing",
    "dataset.slice_spacing",
    "dataset.pixel_size",
    "dataset.image_size",
    "dataset.neighbours",
    "dataset.data_loader.fit_resize",
    "dataset.data_loader.random_fit_max_ratio",
)
# Which files were the inputs. These count only for data that is laid out in the same way.
LAYOUT = ("dataset.match", "dataset.data_loader.pair_order")
# The method, with its networks, optimizers and loss weights.
METHOD = ("model.structure", "model.gan_loss", "model.options", "model.generator", "model.discriminator")
# The keys that decide which weights a network has. Another method gets only these.
SHAPES = {
    "model.generator": (
        "model",
        "filters",
        "blocks",
        "upsample",
        "downsample",
        "depth_strides",
        "stages",
        "brush",
        "noise",
        "redraws",
    ),
    "model.discriminator": ("model", "filters", "layers", "downsample", "depth_strides", "stages", "spectral_norm"),
}
# These need masks, extra pairs or annotations.
_OF_THE_DATA = tuple(f"model.generator.{name}_weight" for name in ("keep", "pair", "label"))


def only(settings: Tree, *keys: str) -> Tree:
    """Returns those of these keys and sections that the settings have."""
    return tree.nested({key: value for key in keys if (value := tree.get(settings, key, ...)) is not ...})


def inherited(settings: Tree) -> Tree:
    """Returns the part of a run's settings that its weights bring."""
    return tree.without(only(settings, *READING, *LAYOUT, *METHOD), *_OF_THE_DATA)


def for_a_card(settings: Tree) -> Tree:
    """Returns what a saved model records of `inherited`.

    Models are passed around, so plugins and their options are left out: they name local files, and run code.
    """
    kept = tree.leaves(tree.without(inherited(settings), *LAYOUT))
    return tree.merge(*(tree.nest(key, value) for key, value in kept if "options" not in key and not is_plugin(value)))

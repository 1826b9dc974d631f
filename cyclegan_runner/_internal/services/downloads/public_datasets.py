"""The data sets that the authors of CycleGAN and pix2pix publish."""

from cyclegan_runner._internal.ground.config.tree import Tree

_HOST = "https://efrosgans.eecs.berkeley.edu"
_UNPAIRED = (
    "apple2orange",
    "cezanne2photo",
    "facades",
    "horse2zebra",
    "iphone2dslr_flower",
    "maps",
    "monet2photo",
    "summer2winter_yosemite",
    "ukiyoe2photo",
    "vangogh2photo",
)
_PAIRED = ("edges2handbags", "edges2shoes", "facades", "maps", "night2day")
_INPUT_ON_THE_RIGHT = {"pix2pix-facades"}  # The authors go from labels to photo, and the photo is on the left.

# For each name: where its archive is, the archive's name, and the paper to cite.
PUBLIC_DATASETS = {
    **{name: (f"{_HOST}/cyclegan/datasets", f"{name}.zip", "Zhu et al. 2017") for name in _UNPAIRED},
    **{f"pix2pix-{name}": (f"{_HOST}/pix2pix/datasets", f"{name}.tar.gz", "Isola et al. 2017") for name in _PAIRED},
}


def authors_config(name: str) -> Tree:
    """The config that trains on a set with its authors' method, and in their direction."""
    config: Tree = {"exp": {"name": name}, "dataset": {"name": name}}
    if name.startswith("pix2pix-"):
        config["model"] = {"structure": "pix2pix"}
    if name in _INPUT_ON_THE_RIGHT:
        config["dataset"]["data_loader"] = {"pair_order": "ba"}
    return config

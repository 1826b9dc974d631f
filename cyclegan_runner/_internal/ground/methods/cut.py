"""The keys and defaults of CUT and FastCUT. Their losses are in `models/cut.py`."""

from cyclegan_runner._internal.ground.keys import Amount
from cyclegan_runner._internal.ground.methods.method import Method, MethodKeys
from cyclegan_runner._internal.ground.methods.recipe import network_keys

_NETWORKS = network_keys(
    {"downsample": "blur", "upsample": "blur", "init": "xavier"}, {"downsample": "blur", "init": "xavier"}
)


class CutKeys(MethodKeys):
    """The loss weight of CUT and FastCUT."""

    nce_weight: Amount = 1
    """Weight of the PatchNCE loss: 10 for FastCUT."""


BUILT_IN = {
    "cut": Method("models.cut:Cut", defaults=_NETWORKS | {"trainer.num_epochs": 400}, keys=CutKeys.dotted()),
    "fastcut": Method(
        "models.cut:FastCut",
        defaults=_NETWORKS | {"model.generator.nce_weight": 10},
        keys=CutKeys.dotted(),
        constant_lr_share=0.75,
    ),
}

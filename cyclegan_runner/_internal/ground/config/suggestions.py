"""Names the key that someone who typed an unknown one most likely means."""

import difflib
from collections.abc import Sequence

# What the papers, their official code and Keras call our keys.
_OTHER_NAMES = {
    "exp.experiment_dir": "checkpoints_dir output_dir out_dir save_dir",
    "dataset.path": "dataroot data_root data_dir root",
    "dataset.image_size": "crop_size crop fine_size finesize img_size resolution size",
    "dataset.channels": "input_nc output_nc in_channels out_channels",
    "dataset.data_loader.type": "dataset_mode",
    "dataset.data_loader.num_proc": "num_threads num_workers workers",
    "dataset.data_loader.fit_resize": "preprocess",
    "dataset.data_loader.random_fit_max_ratio": "load_size loadsize",
    "dataset.data_loader.random_flip": "no_flip flip",
    "dataset.data_loader.pair_order": "direction",
    "model.structure": "model method cut_mode",
    "model.gan_loss": "gan_mode",
    "model.generator.model": "netg",
    "model.generator.filters": "ngf",
    "model.generator.blocks": "n_blocks num_blocks n_residual_blocks",
    "model.generator.dropout": "no_dropout use_dropout",
    "model.generator.init": "init_type",
    "model.generator.lr": "learning_rate lr_g g_lr",
    "model.generator.beta1": "beta_1 b1",
    "model.generator.beta2": "beta_2 b2",
    "model.generator.recons_weight": "cycle_weight lambda_cycle lambda_cyc lambda_a lambda_b cycle_loss_weight lambda",
    "model.generator.identity_weight": "lambda_identity lambda_idt lambda_id idt_weight identity_loss_weight",
    "model.generator.nce_weight": "lambda_nce",
    "model.generator.l1_weight": "lambda_l1 lambda_pixel",
    "model.discriminator.model": "netd",
    "model.discriminator.filters": "ndf",
    "model.discriminator.layers": "n_layers_d n_layers",
    "model.discriminator.lr": "lr_d d_lr",
    "trainer.num_epochs": "epochs epoch n_epochs max_epochs niter",
    "trainer.decay_start_epoch": "n_epochs_decay niter_decay decay_epoch",
    "trainer.batch_size": "batch bs",
    "trainer.lr_schedule": "lr_policy",
    "trainer.lr_step_epochs": "lr_decay_iters",
    "trainer.fake_pool_size": "pool_size buffer_size",
    "trainer.dis_steps": "n_critic",
    "trainer.keep_checkpoint_freq": "save_epoch_freq",
    "trainer.log_every": "print_freq",
    "trainer.predict_freq": "display_freq",
}
_MEANT = {name: key for key, names in _OTHER_NAMES.items() for name in names.split()}
# Where the same number would mean something else here.
_CAVEATS = {
    "lambda_identity": " It is an absolute weight: the official code's 0.5 is 5 here.",
    "n_epochs": " It counts all epochs: the official code's n_epochs plus n_epochs_decay.",
    "n_epochs_decay": " It counts the epochs before the decay, and trainer.num_epochs counts all.",
    "load_size": " It is the load size divided by the crop size.",
    "lr_policy": " It starts at trainer.decay_start_epoch: for their cosine set that to 0, and for step to 50.",
    "no_flip": " Its sense is the opposite.",
    "no_dropout": " Its sense is the opposite.",
}


def suggest_key(typed: str, known: Sequence[str]) -> str:
    """Returns sentences that name the key that was meant, with a leading space. Empty if no key is near."""
    section, _, name = typed.lower().replace("-", "_").rpartition(".")
    ours, theirs = _ending_in(name, known), [_MEANT[name]] if name in _MEANT else []
    preferred = ours if section else theirs  # A bare `model` is the official code's flag, and not our section.
    candidates = preferred or ours or theirs or _spelled_like(name, known)
    if not candidates:
        return ""
    key = difflib.get_close_matches(f"{section}.{name}", candidates, n=1, cutoff=0)[0]
    twin = key.replace("model.generator.", "model.discriminator.")
    if "discriminator" in section and twin in known:
        key = twin
    both = (
        f" The discriminator has its own, {twin}." if key != twin and twin.endswith((".lr", ".beta1", ".beta2")) else ""
    )
    return f" Did you mean {key}?{both}{_CAVEATS.get(name, '')}"


def _ending_in(name: str, known: Sequence[str]) -> list[str]:
    """Returns the keys, or sections, whose last part is `name`."""
    return [key for key in (*known, *(key.rpartition(".")[0] for key in known)) if key.rpartition(".")[2] == name]


def _spelled_like(name: str, known: Sequence[str]) -> list[str]:
    names = [part for key in known for part in key.split(".")]
    near = difflib.get_close_matches(name, [*names, *_MEANT], n=1, cutoff=0.75)
    if not near:
        return []
    return [_MEANT[near[0]]] if near[0] in _MEANT else _ending_in(near[0], known)

"""The recipes of `extends: auto`, at the sizes that it gives a CPU for ten minutes, and a GPU for two hours."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    batch: int
    patch: tuple[int, ...]  # What the networks see in training.
    filters: int
    depth: int  # The frozen network's stages, or a U-Net's halvings.


@dataclass(frozen=True)
class Recipe:
    """One recipe. Its `keys` are command-line settings, in which FILTERS, DEPTH and the like stand for a size's."""

    keys: tuple[str, ...]
    on_cpu: Size
    on_gpu: Size
    longer: int  # How many times --steps is timed on a CPU, since some steps are very short.
    is_scans: bool = False

    def settings(self, size: Size) -> list[str]:
        numbers = {
            "FILTERS": size.filters,
            "TWICE": 2 * size.filters,
            "DEPTH": size.depth,
            "PATCH": list(size.patch),
            "WINDOW": size.patch[0],
            "CROP": size.patch[0] * 4 // 3,
        }
        settings = [*self.keys, f"trainer.batch_size={size.batch}"]
        for name, number in numbers.items():
            settings = [each.replace(name, str(number)) for each in settings]
        return settings


_ON_FEATURES = "model: pretrained, stages: DEPTH, optimizer: conv_muon, beta2: 0.99"
_GAN = (
    f"model.generator={{{_ON_FEATURES}, filters: FILTERS, clipnorm: 1, jitter: true}}",
    f"model.discriminator={{{_ON_FEATURES}, filters: TWICE}}",
    "model.gan_loss=cross_entropy",
    "dataset={image_size: CROP, data_loader: {window: WINDOW}}",
    "trainer.average=ema",
)
_LOOKS = ("model.generator={noise: 8, calm_weight: 0.6}", "trainer.fake_pool_size=0")
_PIX2PIX = ("model.structure=pix2pix", "model.generator={redraws: true, l1_weight: 5, perceptual_weight: 2}")
_WHOLE = ("model.generator={model: pretrained_unet, filters: FILTERS}", "dataset.image_size=PATCH")
_PLAIN = ("model.generator={filters: FILTERS, blocks: DEPTH}", "dataset.image_size=PATCH")
_SCANS = (
    *_PLAIN,
    "model={structure: regression, align: false}",
    "dataset.data_loader={fit_resize: false, random_turn: true}",
)
_GAN_SIZES = Size(2, (96, 96), 16, 3), Size(4, (192, 192), 48, 4)
_WHOLE_SIZES = Size(2, (128, 128), 16, 3), Size(16, (256, 256), 32, 3)

RECIPES = {
    "looks": Recipe((*_GAN, *_LOOKS), *_GAN_SIZES, longer=8),
    "pix2pix": Recipe((*_GAN, *_PIX2PIX), *_GAN_SIZES, longer=12),
    "photos": Recipe((*_WHOLE, "model.structure=regression"), *_WHOLE_SIZES, longer=20),
    "neighbours": Recipe((*_WHOLE, "model.structure=neighbours"), *_WHOLE_SIZES, longer=15),
    "faithful": Recipe(
        (*_PLAIN, "model.structure=faithful"), Size(16, (32, 32), 16, 2), Size(16, (128, 128), 32, 4), longer=15
    ),
    "slices": Recipe(
        (*_SCANS, "dataset.neighbours=2"), Size(8, (32, 32), 16, 2), Size(16, (256, 256), 32, 4), 60, is_scans=True
    ),
    "volume": Recipe(_SCANS, Size(2, (16, 32, 32), 16, 2), Size(2, (48, 96, 96), 32, 4), longer=15, is_scans=True),
}

"""A whole image-to-image method: one generator, held to its input by the edges that both have."""

from keras import ops

from cyclegan_runner import Config, Method, Situation, Translator, UsageError
from cyclegan_runner.base.base_model import Batch, Losses, Tensor
from cyclegan_runner.base.rng import Rng
from cyclegan_runner.models.translator import Parts, l1


class EdgeKeeper(Translator):
    def __init__(self, config: Config, parts: Parts) -> None:
        super().__init__(config, parts)
        self.a2b = self.add_generator("a2b")
        self.discriminator = self.add_discriminator("discriminator", config.dataset.channels_of("b"))

    def generator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        a, fake_b = batch["a"], self.a2b(batch["a"])
        losses = {
            "adversarial": self.fooling_loss(self.discriminator, fake_b, rng),
            "edges": self.config.model.options["edge_weight"] * l1(edges(fake_b), edges(a)),
        }
        # These two make `dataset.masks_a` and `model.losses` work.
        return losses | self.keep_losses(batch, a=fake_b) | self.extra_losses((a, fake_b), batch=batch), None

    def discriminator_losses(self, batch: Batch, rng: Rng) -> tuple[Losses, None]:
        loss = self.judging_loss(self.discriminator, batch["b"], self.a2b(batch["a"]), rng)
        return {"discriminator": loss}, None

    def previews(self, batch: Batch) -> dict[str, Tensor]:
        return {"A": batch["a"], "A to B": self.a2b(batch["a"]), "B": batch["b"]}


def edges(images: Tensor) -> Tensor:
    grey = ops.mean(images, axis=3)
    corner = grey[:, :-1, :-1]
    return ops.abs(grey[:, 1:, :-1] - corner) + ops.abs(grey[:, :-1, 1:] - corner)


def check(config: Config) -> None:
    if config.model.options["edge_weight"] < 0:
        raise UsageError("model.options.edge_weight must not be negative.")


def recipe(situation: Situation) -> dict[str, int]:
    filters = 16 * situation.width
    return {"model.generator.filters": filters, "model.discriminator.filters": filters, "trainer.batch_size": 4}


EDGES = Method(
    EdgeKeeper,
    defaults={"model.options.edge_weight": 10, "model.generator.model": "light", "model.generator.blocks": 2},
    check=check,
    recipe=recipe,
)

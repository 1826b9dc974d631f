"""The steps of `auto`'s recipes in PyTorch: the same networks, passes and optimizers, on random values.

Each leaves out small parts that ours has: jitter, planted spots, the calm loss, spectral norm, clipping and averaging.
It prints a JSON line every so many steps. It needs torch, and none of this project's code.
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import torch
from recipe_table import RECIPES, Size
from torch import Tensor, nn
from torch.nn import functional
from torch_networks import NOISE, Decoder, Frozen, Heads, Imitator, LocalDiscriminator, Unet, UnetDecoder, doubled
from torch_peer import as_cuda_graph

Ready = Callable[[nn.Module], nn.Module]
Step = Callable[[Tensor, Tensor], Tensor]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Optimizer:
    """Muon for wide kernels, and Adam for the rest. PyTorch's own Muon takes no convolutions."""

    def __init__(self, *networks: nn.Module, has_muon: bool = True) -> None:
        self.weights = [each for network in networks for each in network.parameters()]
        wide = [each for each in self.weights if has_muon and each.ndim > 1 and min(each.shape[:2]) >= 16]
        self.momenta = {each: torch.zeros_like(each) for each in wide}
        thin = [each for each in self.weights if each not in self.momenta]
        self.adam = torch.optim.Adam(thin, 2e-4, fused=True, capturable=DEVICE == "cuda")

    def descend(self, loss: Tensor) -> Tensor:
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        self.adam.step()
        with torch.no_grad():
            for kernel, momentum in self.momenta.items():
                x = functional.normalize(kernel.grad.lerp(momentum.lerp_(kernel.grad, 0.1), 0.9).flatten(1), dim=(0, 1))
                for _ in range(4):
                    gram = x @ x.T
                    x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
                kernel.sub_(x.view(kernel.shape), alpha=1e-4 * max(x.shape) ** 0.5)
        return loss.detach()


def l1(x: Tensor, y: Tensor) -> Tensor:
    return (x.float() - y).abs().mean()


def l1_with_uncertainty(output: Tensor, truth: Tensor) -> Tensor:
    result, raw = output.float().chunk(2, 1)
    error = (result - truth).abs()
    ratio = error.detach().clamp(min=1e-3) / (4 * raw - 4).exp()
    return error.mean() + 0.02 * (ratio - ratio.log() - 1).mean()


def detached(features: list[Tensor]) -> list[Tensor]:
    return [each.detach() for each in features]


def scans(size: Size, ready: Ready, channels: int) -> Step:
    network = ready(Unet(channels, 2 * channels, size.filters, size.depth, is_3d=len(size.patch) == 3))
    optimizer = Optimizer(network)
    return lambda a, b: optimizer.descend(l1_with_uncertainty(network(a), b))


def photos(size: Size, ready: Ready, channels: int) -> Step:
    frozen, decoder = ready(Frozen(size.depth)), ready(UnetDecoder(size.filters, 2 * channels))
    optimizer = Optimizer(decoder)
    return lambda a, b: optimizer.descend(l1_with_uncertainty(decoder(a, frozen(a)), b))


def neighbours(size: Size, ready: Ready, channels: int) -> Step:
    frozen, decoder = ready(Frozen(size.depth)), ready(UnetDecoder(size.filters, channels))
    mixtures, keys, values = (torch.randn(each, device=DEVICE) for each in [(384, 128), (128, 16384), (16384, 3)])
    optimizer = Optimizer(decoder)

    def step(a: Tensor, _: Tensor) -> Tensor:
        features = frozen(a)
        described = torch.cat([features[2], doubled(features[3])], 1).permute(0, 2, 3, 1)
        nearness = functional.normalize(described @ mixtures, dim=-1) @ keys
        nearest = nearness.unflatten(-1, (32, 512)).max(-1).indices + torch.arange(0, 16384, 512, device=DEVICE)
        likely = values[nearest].median(-2).values.permute(0, 3, 1, 2)
        target = functional.interpolate(likely, scale_factor=8, mode="bilinear")
        return optimizer.descend(l1(decoder(a, features), target))

    return step


def faithful(size: Size, ready: Ready, channels: int) -> Step:
    imitator, discriminator = ready(Imitator()), ready(LocalDiscriminator())
    network = ready(Unet(channels, channels, size.filters, size.depth))
    first, second = Optimizer(imitator, has_muon=False), Optimizer(discriminator, has_muon=False)
    third = Optimizer(network)

    def step(a: Tensor, b: Tensor) -> Tensor:
        first.descend(discriminator.requires_grad_(False)(imitation := imitator(b), -1))
        imitation = imitation.detach()
        second.descend(discriminator.requires_grad_(True)(a, -1) + discriminator(imitation, 1))
        return third.descend(l1(imitation + network(imitation), b))

    return step


def pix2pix(size: Size, ready: Ready, channels: int) -> Step:
    frozen, decoder = ready(Frozen(size.depth)), ready(Decoder(size.filters, size.depth))
    heads = ready(Heads(2 * size.filters, size.depth, 2 * channels))
    first, second = Optimizer(decoder), Optimizer(heads)

    def step(a: Tensor, b: Tensor) -> Tensor:
        fake = decoder(a, frozen(a))
        seen, real = ([*frozen(each), torch.cat([a, each], 1)] for each in (fake, b))
        perceptual = torch.stack(list(map(l1, seen[:-1], real[:-1]))).mean()
        loss = first.descend(heads.requires_grad_(False)(seen, -1) + 5 * l1(fake, b) + 2 * perceptual)
        second.descend(heads.requires_grad_(True)(real, -1) + heads(detached(seen), 1))
        return loss

    return step


def looks(size: Size, ready: Ready, _: int) -> Step:
    frozen, decoders = ready(Frozen(size.depth)), [ready(Decoder(size.filters, size.depth)) for _ in "ab"]
    heads = [ready(Heads(2 * size.filters, size.depth)) for _ in "ab"]
    first, second = Optimizer(*decoders), Optimizer(*heads)

    def translated(way: int, image: Tensor, features: list[Tensor]) -> Tensor:
        return decoders[way](image, features, torch.randn(len(image), NOISE, device=DEVICE))

    def step(*images: Tensor) -> Tensor:
        real, fakes, losses = list(map(frozen, images)), [], []
        for way, image in enumerate(images):
            fake = translated(way, image, real[way])
            fakes.append(seen := frozen(fake))
            with torch.no_grad():
                variant = translated(way, image, real[way])
            back, same = translated(1 - way, fake, seen), translated(1 - way, image, real[way])
            errors = l1(back, image) + l1(same, image) - l1(fake, variant)
            losses.append(heads[way].requires_grad_(False)(seen, -1) + errors)
        loss = first.descend(losses[0] + losses[1])
        judged = [
            each.requires_grad_(True)(real[1 - way], -1) + each(detached(fakes[way]), 1)
            for way, each in enumerate(heads)
        ]
        second.descend(judged[0] + judged[1])
        return loss

    return step


STEPS: dict[str, tuple[Callable[[Size, Ready, int], Step], int]] = {  # With the images' channels.
    "looks": (looks, 3),
    "pix2pix": (pix2pix, 3),
    "photos": (photos, 3),
    "neighbours": (neighbours, 3),
    "faithful": (faithful, 3),
    "slices": (scans, 5),
    "volume": (scans, 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=STEPS)
    for name in ("steps", "every"):
        parser.add_argument(f"--{name}", type=int, default=1)
    for name in ("compile", "graph", "bfloat16"):
        parser.add_argument(f"--{name}", action="store_true")
    flags = parser.parse_args()
    (build, channels), recipe = STEPS[flags.recipe], RECIPES[flags.recipe]
    size = recipe.on_gpu if DEVICE == "cuda" else recipe.on_cpu
    layout = torch.channels_last if len(size.patch) == 2 else torch.channels_last_3d
    placed: dict[str, Any] = {"device": DEVICE, "memory_format": layout}
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)  # As TensorFlow does.

    def ready(network: nn.Module) -> nn.Module:
        network = network.to(**placed)
        if flags.compile:
            network.compile()
        return network

    # Without the cache, which would keep the first step's weights in 16 bits for a CUDA graph.
    autocast = torch.autocast(DEVICE, torch.bfloat16, flags.bfloat16, cache_enabled=not flags.graph)
    step = autocast(build(size, ready, channels))
    images = [(2 * torch.rand(size.batch, channels, *size.patch) - 1).to(**placed) for _ in "ab"]
    take_step = as_cuda_graph(step, images) if flags.graph else step
    for number in range(1, flags.steps + 1):
        loss = take_step(*images)
        if number % flags.every == 0:
            print(json.dumps({"step": number, "loss": loss.item(), "time": time.time()}), flush=True)


if __name__ == "__main__":
    main()

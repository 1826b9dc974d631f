"""The steps of `auto`'s recipes for a CPU, in PyTorch: the same networks, passes and optimizers, on random values.

It prints a JSON line every so many steps. It needs torch, and none of this project's code.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Ready = Callable[[nn.Module], nn.Module]
TAPS, NOISE = (64, 64, 128, 256), 8


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2)


def refined(width: int) -> nn.Module:
    return nn.Sequential(nn.LeakyReLU(0.2), conv(width, width, 3), nn.LeakyReLU(0.2, True))


def doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2, mode="bilinear")


class Unet(nn.Module):
    def __init__(self, inputs: int, is_3d: bool, widths: tuple[int, ...] = (16, 32, 64)) -> None:
        super().__init__()
        kind, enlarge = (nn.Conv3d, nn.ConvTranspose3d) if is_3d else (nn.Conv2d, nn.ConvTranspose2d)

        def leaky(*layers: nn.Module) -> nn.Module:
            return nn.Sequential(*(each for layer in layers for each in (layer, nn.LeakyReLU(0.1, True))))

        pairs = list(itertools.pairwise(widths))
        self.first, self.last = leaky(kind(inputs, widths[0], 3, padding=1)), kind(widths[0], 2 * inputs, 1)
        self.down = nn.ModuleList(leaky(kind(a, b, 2, 2), kind(b, b, 3, padding=1)) for a, b in pairs)
        self.bottom = leaky(kind(widths[-1], widths[-1], 3, padding=1))
        self.up = nn.ModuleList(enlarge(b, a, 2, 2) for a, b in pairs[::-1])
        self.after = nn.ModuleList(leaky(nn.Identity(), kind(a, a, 3, padding=1)) for a, _ in pairs[::-1])

    def forward(self, x: Tensor) -> Tensor:
        x, skips = self.first(x), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        x = self.bottom(x)
        for up, after in zip(self.up, self.after, strict=True):
            x = after(up(x) + skips.pop())
        return self.last(x) / 4


class ConvMuon:
    """Muon for wide kernels, and Adam for the rest. PyTorch's own Muon takes no convolutions."""

    def __init__(self, *networks: nn.Module) -> None:
        self.weights = weights = [each for network in networks for each in network.parameters()]
        self.momenta = {each: torch.zeros_like(each) for each in weights if each.ndim > 1 and min(each.shape[:2]) >= 16}
        self.adam = torch.optim.Adam([each for each in weights if each not in self.momenta], 2e-4, fused=True)

    def descend(self, loss: Tensor) -> None:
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


class Regression:
    def __init__(self, shape: tuple[int, ...], ready: Ready) -> None:
        self.network = ready(Unet(shape[1], is_3d=len(shape) == 5))
        self.optimizer = ConvMuon(self.network)

    def step(self, a: Tensor, b: Tensor) -> Tensor:
        result, raw = self.network(a).float().chunk(2, 1)
        error = (result - b).abs()
        ratio = error.detach().clamp(min=1e-3) / (4 * raw - 4).exp()
        self.optimizer.descend(loss := error.mean() + 0.02 * (ratio - ratio.log() - 1).mean())
        return loss


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(inputs, width, 3, width // inputs), nn.ReLU(True), conv(width, width, 3))
        self.skip = nn.Identity() if inputs == width else conv(inputs, width, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu()


class Frozen(nn.Module):
    """ResNet-18, with its batch norms folded away."""

    def __init__(self) -> None:
        super().__init__()
        stages = [nn.Sequential(Block(a, b), Block(b, b)) for a, b in itertools.pairwise(TAPS)]
        stages[0].insert(0, nn.MaxPool2d(3, 2, 1))
        self.stages = nn.ModuleList([nn.Sequential(conv(3, 64, 7, 2), nn.ReLU(True)), *stages])
        self.norms = nn.ModuleList(nn.BatchNorm2d(width, affine=False) for width in TAPS)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [norm(x := stage(x)) for stage, norm in zip(self.stages, self.norms, strict=True)]


class Decoder(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 48, 64, 64)) -> None:
        super().__init__()
        self.taps = nn.ModuleList(conv(a, b, 1) for a, b in zip(TAPS, widths, strict=True))
        self.factors = nn.ModuleList(nn.Linear(NOISE, width) for width in widths)
        self.refine = nn.ModuleList(map(refined, widths))
        self.narrow = nn.ModuleList(conv(b, a, 1) for a, b in itertools.pairwise(widths))
        self.maps, self.paint = conv(32, 12, 1), conv(32, 12, 3)

    def forward(self, image: Tensor, taps: list[Tensor], noise: Tensor) -> Tensor:
        x = self.taps[3](taps[3])
        for n in (3, 2, 1, 0):
            x = x * (1 + self.factors[n](noise))[..., None, None]
            x = self.refine[n](x * (x.square().mean(1, keepdim=True) + 0.1).rsqrt())
            x = doubled(self.narrow[n - 1](x)) + self.taps[n - 1](taps[n - 1]) if n else x
        *gains, offset = doubled(self.maps(x)).chunk(4, 1)
        change = sum((gain * colour for gain, colour in zip(gains, image.split(1, 1), strict=True)), offset)
        return (image + change + functional.pixel_shuffle(self.paint(x), 2)).clamp(-1, 1)


class Heads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList()
        for tap, (width, stride) in zip(TAPS, [(32, 2), (64, 2), (128, 1), (128, 1)], strict=True):
            first, second, last = (
                conv(tap, width, 1),
                conv(width, max(64, width), 3, stride),
                conv(max(64, width), 1, 1),
            )
            self.heads.append(nn.Sequential(first, nn.LeakyReLU(0.2, True), second, nn.LeakyReLU(0.2, True), last))

    def forward(self, taps: list[Tensor], sign: float) -> Tensor:
        scores = [head(tap).float() for head, tap in zip(self.heads, taps, strict=True)]
        return torch.stack([functional.softplus(sign * each).mean() for each in scores]).mean()


class Looks:
    """CycleGAN on frozen features. It leaves out the jitter, the calm loss, clipping and averaging, which ours has."""

    def __init__(self, _: tuple[int, ...], ready: Ready) -> None:
        self.frozen = ready(Frozen().eval().requires_grad_(False))
        self.decoders, self.heads = [ready(Decoder()) for _ in "ab"], [ready(Heads()) for _ in "ab"]
        self.optimizers = ConvMuon(*self.decoders), ConvMuon(*self.heads)

    def step(self, *images: Tensor) -> Tensor:
        def translated(way: int, image: Tensor, taps: list[Tensor]) -> Tensor:
            return self.decoders[way](image, taps, torch.randn(len(image), NOISE, device=image.device))

        real, fakes, losses = list(map(self.frozen, images)), [], []
        for way, image in enumerate(images):
            fake = translated(way, image, real[way])
            fakes.append(seen := self.frozen(fake))
            with torch.no_grad():
                variant = translated(way, image, real[way])
            back, same = translated(1 - way, fake, seen), translated(1 - way, image, real[way])
            errors = (back - image).abs().mean() + (same - image).abs().mean() - (fake - variant).abs().mean()
            losses.append(self.heads[way].requires_grad_(False)(seen, -1) + errors)
        self.optimizers[0].descend(loss := losses[0] + losses[1])
        judged = [
            heads.requires_grad_(True)(real[1 - way], -1) + heads([tap.detach() for tap in fakes[way]], 1)
            for way, heads in enumerate(self.heads)
        ]
        self.optimizers[1].descend(judged[0] + judged[1])
        return loss


RECIPES: dict[str, tuple[Any, tuple[int, ...]]] = {
    "looks": (Looks, (2, 3, 96, 96)),
    "slices": (Regression, (8, 5, 32, 32)),
    "volume": (Regression, (2, 1, 16, 32, 32)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", choices=RECIPES)
    for name in ("steps", "every"):
        parser.add_argument(f"--{name}", type=int, default=1)
    for name in ("compile", "channels-last", "bfloat16"):
        parser.add_argument(f"--{name}", action="store_true")
    flags = parser.parse_args()
    (kind, shape), device = RECIPES[flags.recipe], "cuda" if torch.cuda.is_available() else "cpu"
    channels_last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    layout = channels_last if flags.channels_last else torch.contiguous_format
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)  # As TensorFlow does.

    def ready(network: nn.Module) -> nn.Module:
        network = network.to(device, memory_format=layout)
        if flags.compile:
            network.compile()
        return network

    model, images = kind(shape, ready), [(2 * torch.rand(shape) - 1).to(device, memory_format=layout) for _ in "ab"]
    for step in range(1, flags.steps + 1):
        with torch.autocast(device, torch.bfloat16, flags.bfloat16):
            loss = model.step(*images)
        if step % flags.every == 0:
            print(json.dumps({"step": step, "loss": loss.item(), "time": time.time()}), flush=True)


if __name__ == "__main__":
    main()

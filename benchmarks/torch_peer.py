"""CycleGAN in PyTorch, written from the paper: the peer for benchmarks, and the reference for cross-checks.

It prints a JSON line every so many steps. It needs torch, NumPy and Pillow, and none of this project's code.
"""

import argparse
import itertools
import json
import random
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

Result = TypeVar("Result")


class Residual(nn.Module):
    def __init__(self, width: int, dropout: bool) -> None:
        super().__init__()

        def convolution() -> list[nn.Module]:
            return [nn.ReflectionPad2d(1), nn.Conv2d(width, width, 3), nn.InstanceNorm2d(width)]

        self.conv_block = nn.Sequential(*convolution(), nn.ReLU(True), *[nn.Dropout()] * dropout, *convolution())

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv_block(x)


class Generator(nn.Module):
    """Its attributes are named so that its state dict has the official code's keys."""

    def __init__(self, width: int, blocks: int, dropout: bool = False) -> None:
        super().__init__()

        def normed(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
            return [conv, nn.InstanceNorm2d(conv.out_channels), nn.ReLU(True)]

        self.model = nn.Sequential(
            nn.ReflectionPad2d(3),
            *normed(nn.Conv2d(3, width, 7)),
            *normed(nn.Conv2d(width, 2 * width, 3, 2, 1)),
            *normed(nn.Conv2d(2 * width, 4 * width, 3, 2, 1)),
            *(Residual(4 * width, dropout) for _ in range(blocks)),
            *normed(nn.ConvTranspose2d(4 * width, 2 * width, 3, 2, 1, output_padding=1)),
            *normed(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, output_padding=1)),
            nn.ReflectionPad2d(3),
            nn.Conv2d(width, 3, 7),
            nn.Tanh(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)


def discriminator(width: int, halvings: int = 3, channels: int = 3) -> nn.Module:
    stack: list[nn.Module] = []
    for level in range(halvings + 1):
        out = width * min(2**level, 8)
        stack += [nn.Conv2d(channels, out, 4, 2 if level < halvings else 1, 1), *[nn.InstanceNorm2d(out)] * (level > 0)]
        stack.append(nn.LeakyReLU(0.2, True))
        channels = out
    return nn.Sequential(*stack, nn.Conv2d(channels, 1, 4, 1, 1))


class CycleGan:
    def __init__(self, generators: list[nn.Module], judges: list[nn.Module], pool_size: int = 50) -> None:
        (self.a2b, self.b2a), (self.discriminator_a, self.discriminator_b) = generators, judges
        self.generators, self.judges = nn.ModuleList(generators), nn.ModuleList(judges)
        on_gpu = next(self.generators.parameters()).is_cuda
        self.optimizers = [
            torch.optim.Adam(group.parameters(), 2e-4, (0.5, 0.999), fused=on_gpu or None, capturable=on_gpu)
            for group in (self.generators, self.judges)
        ]
        self.pools: tuple[list[Tensor], list[Tensor]] = ([], [])
        self.pool_size = pool_size

    def step(self, a: Tensor, b: Tensor) -> dict[str, Tensor]:
        self.judges.requires_grad_(False)
        fake_b, fake_a = self.a2b(a), self.b2a(b)
        losses = {
            "adversarial": _least_squares(self.discriminator_b(fake_b), 1)
            + _least_squares(self.discriminator_a(fake_a), 1),
            "cycle": 10 * (functional.l1_loss(self.b2a(fake_b), a) + functional.l1_loss(self.a2b(fake_a), b)),
            "identity": 5 * (functional.l1_loss(self.a2b(b), b) + functional.l1_loss(self.b2a(a), a)),
        }
        _descend(self.optimizers[0], losses["adversarial"] + losses["cycle"] + losses["identity"])

        self.judges.requires_grad_(True)
        halves = [
            (_least_squares(judge(real), 1) + _least_squares(judge(self._pooled(pool, fake.detach())), 0)) / 2
            for judge, real, fake, pool in zip(self.judges, (a, b), (fake_a, fake_b), self.pools, strict=True)
        ]
        losses["discriminator"] = halves[0] + halves[1]
        _descend(self.optimizers[1], losses["discriminator"])
        return losses

    def _pooled(self, pool: list[Tensor], fakes: Tensor) -> Tensor:
        chosen = fakes.clone()
        for row, fake in enumerate(fakes):
            if len(pool) < self.pool_size:
                pool.append(fake)
            elif pool and random.random() < 0.5:
                place = random.randrange(len(pool))
                chosen[row], pool[place] = pool[place], fake
        return chosen


def _least_squares(scores: Tensor, target: float) -> Tensor:
    return (scores - target).square().mean()


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def as_cuda_graph(step: Callable[..., Result], batch: Sequence[Tensor]) -> Callable[..., Result]:
    """Records a whole step once, so that the host then launches it with one call."""
    inputs, graph = [images.clone() for images in batch], torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # Compiling and tuning must be over before the recording.
        for _ in range(3):
            step(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        result = step(*inputs)

    def replayed(*batch: Tensor) -> Result:
        for place, images in zip(inputs, batch, strict=True):
            place.copy_(images)
        graph.replay()
        return result

    return replayed


def _crop(path: Path, size: int) -> Tensor:
    side = round(size * 1.117)
    pixels = np.array(Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BICUBIC))
    top, left = random.randint(0, side - size), random.randint(0, side - size)
    return torch.from_numpy(pixels[top : top + size, left : left + size]).permute(2, 0, 1) / 127.5 - 1


def _print_limit(device: torch.device) -> None:
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.rand(side, side, device=device)
    seconds = min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=8))
    name = torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    print(f"{name}: {2 * side**3 / seconds / 1e9:.0f} GFLOP/s in a matrix product. PyTorch {torch.__version__}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["train", "translate", "limit"])
    parser.add_argument("data", type=Path)
    for name in ("size", "batch", "blocks", "steps", "every"):
        parser.add_argument(f"--{name}", type=int, default=1)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--graph", action="store_true", help="replay the step as a CUDA graph, without the image pool")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--out", type=Path)
    flags = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    layout = torch.channels_last if flags.channels_last else torch.contiguous_format
    torch.backends.cudnn.benchmark = True

    def ready(network: nn.Module) -> nn.Module:
        network = network.to(device, memory_format=layout)
        if flags.bfloat16:  # The forward passes alone, as PyTorch advises; losses stay in float32.
            forward = torch.autocast(device.type, torch.bfloat16)(network.forward)
            network.forward = lambda x: forward(x).float()
        if flags.compile:
            network.compile()
        return network

    if flags.task == "limit":
        return _print_limit(device)
    if flags.task == "translate":
        generator = ready(Generator(64, flags.blocks).eval())
        for path in sorted(flags.data.iterdir()):
            image = torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1)[None] / 127.5 - 1
            with torch.inference_mode():
                result = generator(image.to(device, memory_format=layout))[0].permute(1, 2, 0)
            Image.fromarray(((result + 1) * 127.5).byte().cpu().numpy()).save(
                flags.out / f"{path.stem}.png", compress_level=3
            )
        return None

    generators, judges = [ready(Generator(64, flags.blocks)) for _ in "ab"], [ready(discriminator(64)) for _ in "ab"]
    model = CycleGan(generators, judges, pool_size=0 if flags.graph else 50)  # The pool draws on the host.
    files = [itertools.cycle(sorted((flags.data / name).iterdir())) for name in ("trainA", "trainB")]

    def read(domain: Iterator[Path]) -> Tensor:
        return torch.stack([_crop(next(domain), flags.size) for _ in range(flags.batch)]).to(
            device, memory_format=layout
        )

    batches = itertools.cycle([tuple(map(read, files)) for _ in range(8)])  # So that a GPU never waits for data.
    take_step = as_cuda_graph(model.step, next(batches)) if flags.graph else model.step
    for step in range(1, flags.steps + 1):
        losses = take_step(*next(batches))
        if step % flags.every == 0:
            values = {name: loss.item() for name, loss in losses.items()}
            print(json.dumps({"step": step, **values, "time": time.time()}), flush=True)


if __name__ == "__main__":
    main()

"""The networks of `auto`'s recipes in PyTorch, for `torch_recipes.py`."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

FEATURE_WIDTHS, NOISE = (64, 64, 128, 256, 512), 8


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2)


def leaky(*layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(*(each for layer in layers for each in (layer, nn.LeakyReLU(0.2, True))))


def refined(width: int) -> nn.Module:
    return nn.Sequential(nn.LeakyReLU(0.2), leaky(conv(width, width, 3)))


def doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2, mode="bilinear")


class Unet(nn.Module):
    def __init__(self, inputs: int, outputs: int, filters: int, halvings: int, is_3d: bool = False) -> None:
        super().__init__()
        kind, enlarge = (nn.Conv3d, nn.ConvTranspose3d) if is_3d else (nn.Conv2d, nn.ConvTranspose2d)
        widths = [filters * min(2**level, 6) for level in range(halvings + 1)]
        pairs = list(itertools.pairwise(widths))
        self.first, self.last = leaky(kind(inputs, widths[0], 3, padding=1)), kind(widths[0], outputs, 1)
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


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(inputs, width, 3, width // inputs), nn.ReLU(True), conv(width, width, 3))
        self.skip = nn.Identity() if inputs == width else conv(inputs, width, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu()


class Frozen(nn.Module):
    """ResNet-18, with its batch norms folded away."""

    def __init__(self, count: int) -> None:
        super().__init__()
        widths = FEATURE_WIDTHS[: count + 1]
        stages = [nn.Sequential(Block(a, b), Block(b, b)) for a, b in itertools.pairwise(widths)]
        stages[0].insert(0, nn.MaxPool2d(3, 2, 1))
        self.stages = nn.ModuleList([nn.Sequential(conv(3, 64, 7, 2), nn.ReLU(True)), *stages])
        self.norms = nn.ModuleList(nn.BatchNorm2d(width, affine=False) for width in widths)
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [norm(x := stage(x)) for stage, norm in zip(self.stages, self.norms, strict=True)]


class Decoder(nn.Module):
    """Recolours and paints an image, from its frozen features."""

    def __init__(self, filters: int, stages: int) -> None:
        super().__init__()
        widths = [filters * factor for factor in (2, 3, 4, 4)]
        pairs = zip(FEATURE_WIDTHS[: stages + 1], [*widths, widths[-1]], strict=False)
        self.read = nn.ModuleList(conv(a, b, 1) for a, b in pairs)
        self.factors = nn.ModuleList(nn.Linear(NOISE, width) for width in widths)
        self.refine = nn.ModuleList(map(refined, widths))
        self.narrow = nn.ModuleList(conv(b, a, 1) for a, b in itertools.pairwise(widths))
        self.maps, self.paint = conv(widths[0], 12, 1), conv(widths[0], 12, 3)

    def forward(self, image: Tensor, features: list[Tensor], noise: Tensor | None = None) -> Tensor:
        seen = [read(each) for read, each in zip(self.read, features, strict=True)]
        x = seen[3] + doubled(seen[4]) if len(seen) > 4 else seen[3]
        for n in (3, 2, 1, 0):
            x = x if noise is None else x * (1 + self.factors[n](noise))[..., None, None]
            x = self.refine[n](x * (x.square().mean(1, keepdim=True) + 0.1).rsqrt())
            x = doubled(self.narrow[n - 1](x)) + seen[n - 1] if n else x
        *gains, offset = doubled(self.maps(x)).chunk(4, 1)
        change = sum((gain * colour for gain, colour in zip(gains, image.split(1, 1), strict=True)), offset)
        return (image + change + functional.pixel_shuffle(self.paint(x), 2)).clamp(-1, 1)


class UnetDecoder(nn.Module):
    """The rising half of a U-Net whose encoder is the frozen network."""

    def __init__(self, filters: int, outputs: int) -> None:
        super().__init__()
        widths = [filters * factor // 2 for factor in (1, 2, 4, 6, 8)]
        self.read = nn.ModuleList(conv(a, b, 1) for a, b in zip(FEATURE_WIDTHS, widths[1:], strict=False))
        self.up = nn.ModuleList(nn.Sequential(refined(b), conv(b, a, 1)) for a, b in itertools.pairwise(widths))
        self.first, self.last = conv(3, widths[0], 3), conv(widths[0], outputs, 1)

    def forward(self, image: Tensor, features: list[Tensor]) -> Tensor:
        x: Tensor | int = 0
        for n in (3, 2, 1, 0):
            x = doubled(self.up[n](x + self.read[n](features[n])))
        return self.last(functional.leaky_relu(x + self.first(image), 0.2)) / 2


class Heads(nn.Module):
    """A small discriminator for each feature map, and one for the stacked pixels of a pair. It returns the loss."""

    def __init__(self, filters: int, stages: int, pixels: int = 0) -> None:
        super().__init__()
        shapes = list(zip(FEATURE_WIDTHS[: stages + 1], (1, 2, 4, 4, 4), (2, 2, 1, 1, 1), strict=False))
        self.heads = nn.ModuleList()
        for inputs, factor, stride in shapes + [(pixels, 1, 2)] * bool(pixels):
            first, second = factor * filters, max(2, factor) * filters
            self.heads.append(leaky(conv(inputs, first, 1), conv(first, second, 3, stride)).append(conv(second, 1, 1)))

    def forward(self, features: list[Tensor], sign: float) -> Tensor:
        scores = [head(each).float() for head, each in zip(self.heads, features, strict=True)]
        return torch.stack([functional.softplus(sign * each).mean() for each in scores]).mean()


def blurred(x: Tensor) -> Tensor:
    return functional.avg_pool2d(x, 3, 1, 1)


class Imitator(nn.Module):
    """Gives a colour image a learnt blur, curve, smooth shading and noise."""

    def __init__(self) -> None:
        super().__init__()
        self.blur, self.curve, self.noise = nn.Parameter(torch.zeros(2, 3, 1, 1)), conv(12, 6, 1), conv(12, 3, 1)
        self.shading = leaky(conv(7, 24, 3), conv(24, 24, 3)).append(conv(24, 2, 1))

    def forward(self, b: Tensor) -> Tensor:
        once, bounded, coarse = blurred(b), 2 * (b / 2).tanh(), functional.avg_pool2d(b, 8)
        x = b + self.blur[0] * (once - b) + self.blur[1] * (blurred(once) - b)
        terms = b, bounded.square(), bounded * bounded.roll(1, 1), bounded**3
        change, loudness = self.curve(torch.cat(terms, 1)).chunk(2, 1)
        field = self.shading(torch.cat([coarse, torch.randn(len(b), 4, *coarse.shape[2:], device=b.device)], 1))
        offset, gain = functional.interpolate(field, scale_factor=8, mode="bilinear").chunk(2, 1)
        shapes = [torch.randn_like(b)]
        for _ in range(3):
            shapes.append(blurred(shapes[-1]))
        return x + change + offset + gain * b.tanh() + loudness.tanh().exp() * self.noise(torch.cat(shapes, 1))


class LocalDiscriminator(nn.Module):
    """Scores small patches of values and their fine detail. It returns the loss."""

    def __init__(self) -> None:
        super().__init__()
        self.first = leaky(nn.Conv2d(6, 32, 2, 2), conv(32, 32, 1)).append(nn.AvgPool2d(2))
        self.near = leaky(conv(32, 32, 1)).append(conv(32, 1, 1))
        self.far = leaky(conv(32, 32, 3, 2), nn.Conv2d(32, 32, 3)).append(conv(32, 1, 1))

    def forward(self, image: Tensor, sign: float) -> Tensor:
        x = self.first(torch.cat([image, image - blurred(image)], 1))
        near, far = (functional.softplus(sign * head(x).float()).mean() for head in (self.near, self.far))
        return near + 0.3 * far

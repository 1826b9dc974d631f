"""Makes the expected values in this folder with PyTorch and transformers, which the tests themselves do not need.

PYTHONPATH=.:tests python tests/reference/make.py
"""

from pathlib import Path

import numpy as np
import torch
from support.seeded import seeded, seeded_weights
from transformers import Dinov2Model

from benchmarks.torch_peer import CycleGan, Generator, discriminator

HERE = Path(__file__).parent


def load(network, seed):
    shapes = [np.array(p.shape)[[2, 3, 1, 0]] if p.ndim == 4 else p.shape for p in network.parameters()]
    for parameter, values in zip(network.parameters(), seeded_weights(shapes, seed), strict=True):
        parameter.data = torch.tensor(values.transpose(3, 2, 0, 1) if values.ndim == 4 else values).contiguous()
    return network


def channels_first(images):
    return torch.tensor(images).permute(0, 3, 1, 2)


def cyclegan_steps():
    generators = [load(Generator(4, 1), seed).double() for seed in (0, 1)]
    model = CycleGan(generators, [load(discriminator(4, 2), seed).double() for seed in (2, 3)], pool_size=0)
    a, b = (channels_first(seeded((2, 16, 16, 3), seed)).double() for seed in (10, 11))
    losses = [[loss.item() for loss in model.step(a, b).values()]]
    kernels = [p for group in (model.generators, model.judges) for p in group.parameters() if p.ndim == 4]
    gradients = [kernel.grad.permute(2, 3, 1, 0).float().numpy() for kernel in kernels]
    losses += [[loss.item() for loss in model.step(a, b).values()] for _ in range(2)]
    np.savez_compressed(HERE / "cyclegan_steps.npz", *gradients, losses=losses)


def official_files():
    image = channels_first(seeded((1, 20, 28, 3), 12))
    new, old = load(Generator(2, 2), 4).eval(), load(Generator(3, 1, dropout=True), 5).eval()
    torch.save(new.state_dict(), HERE / "zip.pth")
    state = {f"module.{key}": value for key, value in old.state_dict().items()}
    state |= {"module.model.2.running_mean": torch.zeros(3), "module.model.2.running_var": torch.ones(3)}
    torch.save(state, HERE / "legacy.pth", _use_new_zipfile_serialization=False)
    torch.save(discriminator(1, 1).state_dict(), HERE / "discriminator.pth")
    outputs = {name: net(image).permute(0, 2, 3, 1).detach().numpy() for name, net in (("zip", new), ("legacy", old))}
    np.savez_compressed(HERE / "official_outputs.npz", **outputs)


def dinov2():
    mean, deviation = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    pixels = (seeded((1, 224, 224, 3), 13) / 2 + 0.5 - mean) / deviation
    features = Dinov2Model.from_pretrained("facebook/dinov2-small")(channels_first(pixels)).pooler_output
    np.save(HERE / "dinov2_features.npy", features.detach().numpy()[0])


if __name__ == "__main__":
    cyclegan_steps()
    official_files()
    dinov2()

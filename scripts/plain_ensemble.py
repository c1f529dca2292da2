"""The baseline for the default run: five convnets in plain PyTorch, trained for a given time.

Usage: python scripts/plain_ensemble.py SECONDS [SEED]. It prints their test metrics as JSON.
Only the images and the metrics come from nes_nb.
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms import v2

import nes_nb as nes
from nes_nb.data.splits import Data
from nes_nb.devices import cpu_has_bfloat16

LAYERS = [(32, True), (32, False), (64, True), (64, False), (96, True)]  # width, and pooling
Clock = Callable[[], float]


def convnet(channels: int, classes: int) -> nn.Module:
    net = nn.Sequential()
    for width, pools in LAYERS:
        net.append(nn.Conv2d(channels, width, 3, padding="same", bias=False))
        if pools:
            net.append(nn.MaxPool2d(2))
        net.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        channels = width
    net.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)])
    return net.to(memory_format=torch.channels_last)


def train(net: nn.Module, images: Tensor, labels: Tensor, seconds: float, clock: Clock) -> None:
    """SGD on shifted and mirrored batches of 64. The rate rises and falls with the time used."""
    sgd = torch.optim.SGD(
        net.parameters(), momentum=0.9, nesterov=True, weight_decay=1e-3, fused=True
    )
    shift = v2.RandomCrop(images.shape[2:], padding=1, fill=images.min().item())
    half, start, order = cpu_has_bfloat16(images.device), clock(), []
    while (used := (clock() - start) / seconds) < 1:
        order = order or [*torch.randperm(len(images)).split(64)][: max(1, len(images) // 64)]
        rows = order.pop()
        batch = shift(images[rows])
        batch[::2] = batch[::2].flip(3)
        sgd.param_groups[0]["lr"] = float(np.interp(used, [0, 0.15, 1], [0.004, 0.1, 0]))
        with torch.autocast("cpu", enabled=half):
            logits = net(batch.to(memory_format=torch.channels_last))
        nn.functional.cross_entropy(logits.float(), labels[rows]).backward()
        sgd.step()
        sgd.zero_grad()


def plain_ensemble(
    data: Data, seconds: float, seed: int = 0, clock: Clock = time.perf_counter
) -> dict[str, float]:
    """Train five networks one after another, and score their average on the test set."""
    torch.manual_seed(seed)
    std, mean = torch.std_mean(data.train.images.float())
    nets = [convnet(data.shape[0], len(data.classes)) for _ in range(5)]
    for net in nets:
        train(net, (data.train.images - mean) / std, data.train.labels, seconds / 5, clock)
    with torch.no_grad():
        logits = torch.stack([net.eval()((data.test.images - mean) / std) for net in nets])
    scores = nes.evaluate(logits, data.test.labels)
    size = sum(weight.numel() for net in nets for weight in net.parameters())
    return {name: scores[name] for name in ("nll", "error", "ece")} | {"parameters": size}


if __name__ == "__main__":
    print(json.dumps(plain_ensemble(nes.load_data(), float(sys.argv[1]), *map(int, sys.argv[2:3]))))

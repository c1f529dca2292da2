"""The plain-PyTorch baseline is one worth beating."""

import itertools
import runpy
from pathlib import Path

import nes_nb as nes


def test_the_plain_ensemble_learns():
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts/plain_ensemble.py"))
    ticks = itertools.count()  # a clock that moves by one at each step
    found = script["plain_ensemble"](nes.load_data(image_size=8), 5 * 40, clock=ticks.__next__)
    assert found["error"] < 0.4  # chance is 0.9
    convolutions = 9 * (32 + 32 * 32 + 32 * 64 + 64 * 64 + 64 * 96)
    assert found["parameters"] == 5 * (convolutions + 2 * 288 + 97 * 10)

"""The searchers really search: on a task that one operation solves, they choose that one.

Each image has two dots five pixels apart, either in one row or in one column, at a random place on
a torus. To tell which, a network must see both dots and then apply a nonlinearity. On top of the
stem, only the 5x5 separable convolution does both by itself.
"""

import numpy as np
import pytest
from scipy.stats import binomtest

import nes_nb as nes
from nes_nb.searchers.drnas import DrNAS
from nes_nb.searchers.oneshot import run_search
from nes_nb.searchers.pcdarts import PCDarts
from nes_nb.searchers.randomnas import RandomNAS
from nes_nb.space.cell import Cell
from nes_nb.space.ops import OPS

SIZES = {"backbone": "stem", "cells": 1, "channels": 8, "augment": "none", "lr": 0.1}
MIXING = {"M": 2, "search_epochs": 8, "warmup": 0.25, "divisor": 2, "final_divisor": 1}
SAMPLING = {"M": 1, "search_epochs": 30, "samples": 200, "score_batches": 2, "finalists": 5}


@pytest.fixture(scope="module")
def dots():
    labels, images = np.arange(1000) % 2, np.zeros((1000, 10, 10), np.uint8)
    rows, columns = np.random.default_rng(0).integers(10, size=(2, 1000))
    images[np.arange(1000), rows, columns] = 255
    images[np.arange(1000), (rows + 5 * labels) % 10, (columns + 5 * (1 - labels)) % 10] = 255
    return nes.load_data((images, labels))


@pytest.mark.parametrize("op", OPS)
def test_only_one_operation_solves_the_task_by_itself(op, dots, in_tmp):
    cell = " | ".join([f"{op}@0+{op}@1"] * 4)
    run = nes.train(dots, cell, preset="smoke", train_size=700, epochs=10, figures=False, **SIZES)
    assert (run.metrics["test"]["error"] < 0.2) == (op == "sep_conv_5x5")


@pytest.mark.parametrize(
    ("kind", "options", "seeds"),
    [(PCDarts, MIXING, 3), (DrNAS, MIXING, 2), (RandomNAS, SAMPLING, 3)],
)
def test_a_searcher_moves_toward_that_operation(
    kind, options, seeds, dots, make_searcher, tmp_path
):
    ops = []
    for seed in range(seeds):
        searcher = make_searcher(kind, dots, seed=seed, **SIZES, **options)
        record = run_search(searcher, tmp_path / f"{seed}.pt")
        ensembles = record["notes"].get("final_cells", [record["cells"]])  # RandomNAS's finalists
        ops += [op for cells in ensembles for cell in cells for op, _ in Cell.parse(cell).edges]
    chosen = ops.count("sep_conv_5x5")
    assert binomtest(chosen, len(ops), 1 / 7, alternative="greater").pvalue < 0.01, ops

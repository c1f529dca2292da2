"""The figure notebooks: each computes at the smoke preset, and redraws its published tables."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nes_nb as nes

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.usefixtures("in_tmp")

OPTIONS = {"epochs": 1, "cells": 1, "search_epochs": 2}
OPTIONS |= {"pool_size": 3, "population": 2, "channels": 4, "divisor": 2, "augment": "none"}
FEW_OPS = OPTIONS | {"ops": ["skip", "sep3"]}
NOTEBOOKS = {  # name: its own parameters, its figures, and its tables with their numbers of rows
    "07_compare": (
        {"options": OPTIONS | {"pool_size": 5}},
        4,
        {"compare": 7 + 10 + 10, "compare_beyond": 2 + 5},
    ),
    "08_shift": ({"sizes": 2}, 2, {"shift": 9 * 6, "shift_pools": 4 * 6, "shift_nb201": 6 * 3}),
    "09_pools": (
        {"sizes": 2, "curve_M": 2, "resamples": 2},
        2,
        {"pools": 9 * 2, "pools_resampled": 3 * 2 * 2},
    ),
    "10_diversity": (
        {"sizes": 2, "repeats": 2},
        3,
        {"diversity": 4, "diversity_pools": 4, "diversity_tsne": 6 + 4},
    ),
    "11_landscape": (
        {"sizes": "1,2", "second_sizes": 1, "samples": 4, "second_dataset": "images.npz"}
        | {"repeats": 2},
        4,
        {"landscape": 2 * 4, "landscape_noise": 2 * 2, "landscape_second": 4},
    ),
    "12_hessian": (
        {"sizes": 3, "retrainings": 2, "options": FEW_OPS | {"search_epochs": 3}},
        2,
        {"hessian": 4 * 3, "hessian_retrained": 4 * 2, "hessian_stop": 4},
    ),
    "15_beyond": (
        {"sizes": 2, "second_dataset": "images.npz", "second_options": {"backbone": "mine:trunk"}},
        2,
        {"beyond": 3, "beyond_time": 1, "beyond_frozen": 2, "beyond_frozen_time": 1},
    ),
    "16_controls": (
        {"sizes": 2, "pilot_cells": 2, "options": FEW_OPS},
        2,
        {"controls_pilot": 2 * 3, "controls_M2": 5, "controls_loss": 2, "controls_choice": 2},
    ),
}


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_figure_notebook_trains_and_draws(name, tiny_file, run_notebook, monkeypatch):
    if name != "10_diversity":  # it times steps of every kind of job, and once is enough
        monkeypatch.setattr("nes_nb.study.design.estimate", lambda _: 0)
    own, figures, tables = NOTEBOOKS[name]
    shutil.copy(tiny_file, "images.npz")
    Path("mine.py").write_text("import torch\n\ntrunk = torch.nn.Conv2d(1, 4, 8, 8)\n")
    common = {"dataset": "images.npz", "preset": "smoke", "seeds": 1, "options": OPTIONS}
    text, shown = run_notebook(name, **common | own, device="cpu", workers=1, output_dir="out")
    assert "for one worker here" in text and "published" not in text
    assert (
        shown == figures == len([*Path("out").glob("*.png")]) == len([*Path("out").glob("*.pdf")])
    )
    assert len([*Path("out").glob("*.md")]) == len([*Path("out").glob("*.tex")]) > 0
    for table, rows in tables.items():
        found = pd.read_csv(f"out/{table}.csv")
        assert len(found) == rows and (found.get("nll", found.M) > 0).all()
        if name == "08_shift":
            assert not found.duplicated(["method", "M", "seed", "severity"]).any()


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_published_tables_are_those_of_the_default_settings(name, run_notebook):
    shutil.copytree(ROOT / "nbs/results", "results")
    Path("blocked").touch()  # as a store, this would fail before anything is trained
    text, shown = run_notebook(name, store_dir="blocked")
    assert "Drawing from the published table" in text and "The store lacks" not in text
    assert shown == NOTEBOOKS[name][1]
    page = (ROOT / "nbs/guide/claims.md").read_text("utf-8")
    tables = [path.read_text("utf-8") for path in Path("runs/figures").glob("*/claims_*.md")]
    verdicts = [line for table in tables for line in table.splitlines()[2:]]
    assert len(verdicts) == page.count(f"(../{name}.ipynb) |")
    assert [line for line in verdicts if line not in page] == []


def test_the_rivals_of_fit_are_measured_once_each(tiny, hub_folder, run_notebook):
    np.savez("images.npz", images=tiny.train.images, labels=tiny.train.labels % 3)
    options = {"preset": "smoke", "backbone": str(hub_folder()), "backbone_size": 16, "workers": 1}
    Path("out").mkdir()
    kept = {"method": "probe", "seed": 0, "dataset": "images.npz", "options": str(options)}
    pd.DataFrame([kept | {"nll": 9.0, "seconds": 1}]).to_csv("out/transfer.csv", index=False)
    _, shown = run_notebook(
        "17_transfer", dataset="images.npz", seeds=1, options=options, output_dir="out"
    )
    table = pd.read_csv("out/transfer.csv", index_col="method")
    assert shown == 1 and len(table) == 5 and table.nll["probe"] == 9
    assert table.nll.drop("probe").between(0.1, 9).all() and table.seconds.gt(0).all()


def test_a_found_architecture_trains_without_a_search(tiny):
    table = pd.read_csv(ROOT / "nbs/results/compare.csv").query("method == 'drnas' and M == 3")
    found = table.architectures.iloc[0]
    run = nes.search(tiny, "given", 3, architecture=found, preset="smoke", figures=False)
    assert run.architectures == found.split(";")

"""Tuning as a user meets it: the notebook, the command that it prints, and a kill."""

import json
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import pandas as pd
import pytest

import nes_nb as nes
from nes_nb.data.load import load_data
from nes_nb.presets import resolve
from nes_nb.searchers.context import Context
from nes_nb.searchers.tuning import Tuning, tune
from nes_nb.training.store import Store
from nes_nb.training.workers import Workers

pytestmark = pytest.mark.usefixtures("in_tmp")

ROOT = Path(__file__).parents[1]
TINY = {"train_size": 32, "cells": 1}


def records(folder):
    return set(Path(folder).glob("*/*/record.json"))


def test_the_notebook_prints_a_command_that_searches_with_the_incumbent(tiny_file):
    Path("nbs").symlink_to(ROOT / "nbs")
    small = {"preset": "smoke", "M": 2, "seeds": 1, "trials": 3, "device": "cpu", "workers": 1}
    more = {"dataset": tiny_file, "options": TINY, "ranges": {"search_lr": [0.1, 0.2]}}
    done = subprocess.run(
        [sys.executable, "-m", "papermill", "nbs/13_tune.ipynb", "tuned.ipynb"]
        + ["-y", json.dumps(small | more | {"output_dir": "my tuning"})],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "The store lacks" in done.stderr
    for pattern in ("*.png", "*.pdf", "tuned_values.*"):
        assert len([*Path("my tuning").glob(pattern)]) == 3

    cells = nbformat.read("tuned.ipynb", 4).cells
    text = "".join(out.get("text", "") for cell in cells for out in cell.get("outputs", []))
    (command,) = re.findall(r"^papermill .*", text, re.M)
    before = records("runs/store")
    subprocess.run([sys.executable, "-m", *shlex.split(command), "-p", "device", "cpu"], check=True)
    (folder,) = Path("runs").glob("images*-drnas-M2-*")
    run = nes.Run(folder)
    best = pd.read_csv("my tuning/tune.csv").query("status == 'finished'").nsmallest(1, "nll")
    for name in ("search_lr", "search_weight_decay", "arch_lr", "arch_weight_decay"):
        assert run.result["settings"][name] == best[name].item()
    assert 0.1 <= best.search_lr.item() <= 0.2
    assert (
        run.result["settings"]["search_backbone"] == f"wrn-{best.depth.item()}-{best.width.item()}"
    )
    tuned = pd.read_csv("my tuning/tuned.csv").query("method == 'Tuned'")
    assert run.metrics["test"]["nll"] == pytest.approx(tuned.nll.item(), rel=1e-5)
    assert records("runs/store") == before


def tuned(folder, executor=None):
    store = Store(folder, load_data(train_size=32, image_size=8), "cpu")
    context = Context(resolve("drnas", "smoke", M=1, **TINY), Workers(store, 1, executor))
    return tune(context, Tuning(trials=4, batch=2, startup=2)).drop(columns="seconds")


def test_a_killed_tuning_ends_like_an_unbroken_one_with_other_workers():
    unbroken = tuned("unbroken")
    half = len(records("unbroken")) // 2
    with subprocess.Popen([sys.executable, __file__, "killed"]) as process:
        while len(records("killed")) < half and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    kept = {path: path.stat().st_mtime_ns for path in records("killed")}
    assert half <= len(kept) < len(records("unbroken"))
    with ThreadPoolExecutor(2) as executor:
        assert tuned("killed", executor).equals(unbroken)
    assert len(records("killed")) == len(records("unbroken"))
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


if __name__ == "__main__":
    tuned(sys.argv[1])


def test_a_wideresnet_can_stand_in_for_a_plain_backbone(tiny):
    settings = resolve("pcdarts", "quick", M=1, epochs=1, search_epochs=2, threads=1)
    context = Context(settings, Workers(Store("store", tiny, "cpu")))
    table = tune(context, Tuning(trials=1, rungs=1, ranges={"depth": (10, 16)}))
    assert table[["depth", "width", "status"]].values.tolist() == [[10, 1, "finished"]]

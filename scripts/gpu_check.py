"""Test and time the GPU path within eight minutes, with no Jupyter and no network.

Writes one JSON file, which nbs/14_speed.ipynb shows. Each part runs in a process of its own, so a
crash or a hang costs only that part. The exit status is 1 if any part failed or was cut off.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest
import torch

import nes_nb as nes
from nes_nb.bench.pipeline import training
from nes_nb.bench.steps import projection, search_step
from nes_nb.devices import hardware, pick_device
from nes_nb.files import write_json
from nes_nb.presets import resolve

ROOT = Path(__file__).resolve().parent.parent
Row = dict[str, Any]
PARTS = ("drnas_search", "job", "search_paper", "search_small", "drnas_stage2", "train", "tests")
LEAST = {"M": 1, "cells": 1, "batch_size": 2, "backbone": "stem", "search_epochs": 2}


def tests(small: bool) -> Row:
    """The outcome of tests/test_gpu.py, less the two that compile for many minutes."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        chosen = "extreme_dirichlets" if small else "skipif and not compiled"  # the GPU's own
        file = str(ROOT / "tests/test_gpu.py")
        status = pytest.main(["-v", file, "-k", chosen, f"--junitxml={report}"])
        if not report.exists():
            return {"error": f"pytest ran no test, and ended with status {int(status)}."}
        cases = [*ElementTree.parse(report).iter("testcase")]
    outcomes = {case.get("name"): {child.tag for child in case} for case in cases}
    failed = [name for name, tags in outcomes.items() if tags & {"failure", "error"}]
    skipped = sum("skipped" in tags for tags in outcomes.values())
    row: Row = {"passed": len(cases) - len(failed) - skipped, "skipped": skipped}
    return row | ({"error": f"These tests failed: {', '.join(map(str, failed))}"} if status else {})


def job(device: torch.device, small: bool) -> Row:
    """The default job with M=5, into an empty store."""
    given: Row = {"M": 5}
    if small:
        given = LEAST | {"preset": "smoke", "train_size": 10, "image_size": 4, "epochs": 1}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = nes.search(**given, device=str(device), run_dir=Path(folder, "run"), figures=False)
        scores = {f"test_{name}": run.metrics["test"][name] for name in ("nll", "error")}
        return {"seconds": time.perf_counter() - start} | scores


def timed_rows(device: torch.device, small: bool) -> dict[str, Callable[[], Row]]:
    """The rows of the speed page that use the device. Each races our code against plain code."""
    paper, drnas = resolve("pcdarts", "paper", M=3), resolve("drnas", "paper", M=3)
    narrow = resolve("pcdarts", "quick-0.1", M=5, channels=16, cells=3, search_batch_size=64)
    five, sizes = resolve("mhe-sample", "quick", kind="single", M=5), {}
    grey, colour = ((1, 28, 28), 10, device, 3), ((3, 32, 32), 100, device, 3)
    if small:
        paper = narrow = five = drnas = resolve("drnas", "smoke", **LEAST)
        grey = colour = (1, 4, 4), 3, device, 1
        sizes = {"train_size": 10, "image_size": 4}
    return {
        "search_small": partial(search_step, narrow, *grey),
        "search_paper": partial(search_step, paper, *colour),
        "drnas_stage2": partial(search_step, drnas, *colour, pruned=True),
        "train": lambda: training(five, nes.load_data(**sizes), device, grey[-1], images=2560),
        "drnas_search": partial(projection, drnas, *colour),
    }


def measure(part: str, device: torch.device, small: bool) -> Row:
    """One part. A step that falls back from its graph counts as a failure."""
    warnings.filterwarnings("error", "A step could not be replayed")
    if part in ("tests", "job"):
        return tests(small) if part == "tests" else job(device, small)
    found: Row = {}
    for name, choice in {"graphs off": "0", "graphs on": "1"}.items():
        os.environ["NES_NB_GRAPHS"] = choice
        try:
            found[name] = row = timed_rows(device, small)[part]()
            if choice == "1" and device.type == "cuda" and not row["replays"]:
                raise RuntimeError("No step was replayed.")
        except Exception as error:  # the other side's figures still stand
            traceback.print_exc()
            found["error"] = f"With {name}: {type(error).__name__}: {error}"
    return found


def in_process(part: str, seconds: float) -> Row:
    """The same from a new process, which gets at most these seconds."""
    command = [sys.executable, "-u", __file__, *sys.argv[1:], "--work", part]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=max(seconds, 0))
    except subprocess.TimeoutExpired as error:
        print((error.stdout or b"")[-8000:].decode(errors="replace"), file=sys.stderr)
        return {"error": f"Cut off after {max(seconds, 0):.0f} seconds."}
    if done.returncode:
        row = {"error": (done.stderr.strip().splitlines() or [f"Status {done.returncode}"])[-1]}
    else:
        row = json.loads(done.stdout.splitlines()[-1])
    if "error" in row:
        print(done.stdout[-8000:], done.stderr[-8000:], file=sys.stderr)
    return row


def main() -> None:
    start, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to check this script")
    parser.add_argument("--minutes", type=float, default=7.5)
    parser.add_argument("--output", type=Path, help="by default nbs/results/gpu.json")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    given = parser.parse_args()
    try:
        device = pick_device(given.device)
    except ValueError as error:
        sys.exit(str(error))
    if given.work:
        return print(json.dumps(measure(given.work, device, given.small)))
    if not given.output and (given.small or device.type != "cuda" or {*given.only} != {*PARTS}):
        parser.error("only a full check of a GPU is published, so give --output")
    output, rows = given.output or ROOT / "nbs/results/gpu.json", {}
    machine = hardware(device) | {"torch": str(torch.__version__)}
    for done, part in enumerate(given.only):
        left = 60 * given.minutes - (time.monotonic() - start)
        later = sum(90 if name == "tests" else 25 for name in given.only[done + 1 :])  # at least
        rows[part] = in_process(part, min(left - later, 120) if later else left)
        print(f"{part}: {rows[part].get('error', 'done')}", flush=True)
        write_json(output, {"hardware": machine, "small": given.small, "rows": rows})
    print(f"The results are in {output}.")
    return sys.exit(any("error" in row for row in rows.values()))


if __name__ == "__main__":
    main()

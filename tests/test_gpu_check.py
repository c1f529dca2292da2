"""`make gpu-check` at a small size on the CPU, and `make setup` with another build of PyTorch."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from nes_nb.files import write_json

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "scripts/gpu_check.py"
pytestmark = pytest.mark.usefixtures("in_tmp")


@pytest.fixture
def check(monkeypatch):
    """Run the script on the CPU. Returns its exit status and its rows."""

    def run(*arguments):
        given = ["--device", "cpu", "--small", "--output", "gpu.json", *arguments]
        monkeypatch.setattr(sys, "argv", [str(SCRIPT), *given])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(SCRIPT), run_name="__main__")
        return ended.value.code, json.loads(Path("gpu.json").read_text())["rows"]

    return run


def test_the_check_runs_tests_without_jupyter_and_writes_one_file(check, monkeypatch):
    for name in ("nbformat", "nbclient", "nbdev", "papermill", "IPython", "ipykernel"):
        Path(f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    assert check("--only", "tests") == (0, {"tests": {"passed": 2, "skipped": 0}})


def test_the_default_job_is_timed_and_scored():
    row = runpy.run_path(str(SCRIPT))["job"](torch.device("cpu"), small=True)
    assert row["seconds"] > 0 < row["test_nll"]


def test_the_speed_page_shows_a_row_that_failed_with_graphs_on(run_notebook):
    Path("results").mkdir(), shutil.copy(ROOT / "nbs/results/speed.json", "results")
    rows = {"train": {"graphs off": {"ratio": 2.125}, "error": "With graphs on: no replay"}}
    rows |= {"tests": {"passed": 38}}
    write_json(Path("results/gpu.json"), {"hardware": "a card", "rows": rows})
    text, _ = run_notebook("14_speed", only="none")
    assert "2.12" in text and "With graphs on: no replay" in text and "38" in text


def test_a_part_that_runs_out_of_time_is_named(check):
    status, rows = check("--only", "job", "train", "--minutes", "0")
    assert status == 1 and [*rows] == ["job", "train"] and "Cut off" in rows["train"]["error"]


@pytest.mark.parametrize(
    ("part", "figure"), [("drnas_stage2", "ratio"), ("train", "ratio"), ("drnas_search", "minutes")]
)
def test_a_row_is_timed_with_graphs_off_and_on(part, figure, monkeypatch):
    monkeypatch.setenv("NES_NB_GRAPHS", "auto")  # so that the script's change is undone
    row = runpy.run_path(str(SCRIPT))["measure"](part, torch.device("cpu"), small=True)
    assert [*row] == ["graphs off", "graphs on"] and all(one[figure] > 0 for one in row.values())


def test_setup_takes_another_build_only_for_a_new_environment():
    for name in ("Makefile", "settings.ini", "setup.py"):
        shutil.copy(ROOT / name, name)

    def planned(*arguments):
        done = subprocess.run(["make", "-n", "setup", *arguments], capture_output=True, text=True)
        return done.stdout + done.stderr

    plan = planned("TORCH=--index-url somewhere")
    assert plan.index("'torch>=2.9' torchvision --index-url somewhere") < plan.index(".[dev]")
    assert "torch.pth" in planned("TORCH=installed") and "torch" not in planned()
    Path(".venv").mkdir(), Path(".venv/.ready").touch()
    assert "Remove .venv" in planned("TORCH=installed")


def test_setup_refuses_an_installed_pytorch_that_pip_would_replace():
    for name in ("Makefile", "settings.ini", "setup.py"):
        shutil.copy(ROOT / name, name)
    Path("venv.py").touch(), Path("torchvision.py").touch()  # so that nothing is installed
    Path("torch.py").write_text("__version__ = '2.5.1'")
    command = ["make", "setup", "TORCH=installed", f"PYTHON={sys.executable}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode and "torch is 2.5.1, and must be 2.9 or later" in done.stderr


def test_no_submitit_that_needs_pkg_resources_is_allowed():
    (wanted,) = re.findall(r"submitit\S*", (ROOT / "settings.ini").read_text())
    assert [*Requirement(wanted).specifier.filter(["1.5.3", "1.5.4"])] == ["1.5.4"]

"""`make gpu-check` at a small size on the CPU, and `make setup` with another build of PyTorch."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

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


def test_the_check_runs_tests_and_writes_one_file(check):
    assert check("--only", "tests") == (0, {"tests": {"passed": 2, "skipped": 0}})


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
    assert plan.index("torch torchvision --index-url somewhere") < plan.index(".[dev]")
    assert "torch.pth" in planned("TORCH=installed") and "torch" not in planned()
    Path(".venv").mkdir(), Path(".venv/.ready").touch()
    assert "Remove .venv" in planned("TORCH=installed")

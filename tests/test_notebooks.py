"""The numbered notebooks, run by papermill as a user would."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch

import nes_nb as nes
from nes_nb.settings import Placement, Settings

pytestmark = pytest.mark.usefixtures("in_tmp")

ROOT = Path(__file__).parents[1]
NUMBERED = sorted((ROOT / "nbs").glob("[0-9]*.ipynb"))
SMOKE = {"preset": "smoke", "image_size": 8, "device": "cpu"}


def papermill(name, **parameters):
    flags = [str(part) for pair in parameters.items() for part in ("-p", *pair)]
    command = [sys.executable, "-m", "papermill", ROOT / f"nbs/{name}.ipynb", "out.ipynb", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def shown(name, **parameters):
    """Run a notebook. Returns the text in its outputs, its number of figures and the terminal."""
    done = papermill(name, **parameters)
    assert done.returncode == 0, done.stderr
    outputs = [
        out for cell in nbformat.read("out.ipynb", 4).cells for out in cell.get("outputs", [])
    ]
    data = [out.get("data", {"text/plain": out.get("text", "")}) for out in outputs]
    text = "\n".join(one.get("text/html", one.get("text/plain", "")) for one in data)
    return text, sum("image/png" in one for one in data), done.stderr


def parameters_cell(path):
    cells = nbformat.read(path, 4).cells
    (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", []))
    assert not any("injected-parameters" in cell.metadata.get("tags", []) for cell in cells)
    return cell.source


@pytest.mark.parametrize("path", NUMBERED, ids=lambda path: path.stem)
def test_a_notebook_declares_its_parameters(path):
    source = parameters_cell(path)
    assert source.endswith("declared = declare(globals())")
    assert all(line.count("=") <= 1 for line in source.splitlines())  # or papermill warns


def test_the_search_notebook_offers_every_setting():
    names = set(re.findall(r"^(\w+) =", parameters_cell(ROOT / "nbs/05_search.ipynb"), re.M))
    settings = {*Settings.model_fields, *Placement.model_fields} - {"progress", "figures", "code"}
    settings -= {"pretrained", "more_pretrained", "more_backbones"}  # derived from other settings
    assert names == settings | {"dataset", "extensions", "declared"}


def test_the_main_job_shows_its_work():
    text, figures, terminal = shown("05_search", M=5, shift="false", control=True, **SMOKE)
    (folder,) = Path("runs").glob("fashion-mnist-small-drnas-M5-*")
    run = nes.Run(folder)
    assert figures == len(list(folder.glob("figures/*.png"))) == 8
    assert [path.read_bytes()[:4] for path in folder.glob("figures/*.pdf")] == [b"%PDF"] * 8
    assert terminal.index("on the cpu") < terminal.index(repr(run)) and "This run gains" in text
    for expected in ["arch_lr=", "member 5, test", f"Saved in {folder}", *run.architectures]:
        assert expected in text
    assert f"{run.metrics['test']['nll']:.4f}" in text and "shift" not in run.metrics


def test_progress_reaches_the_terminal_and_stays_out_of_the_notebook(monkeypatch):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")  # with it, the kernel captures less than it would
    code = (
        "from nes_nb.progress import progress\n"
        "with progress('Searching', 4) as bar:\n    bar.advance(2)\n    bar.meter.refresh()\n"
        "import time; time.sleep(0.5)"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbformat.write(notebook, "bar.ipynb")
    flags = ["bar.ipynb", "out.ipynb", "-k", "python3", "-l", "python"]
    done = subprocess.run(
        [sys.executable, "-m", "papermill", *flags], capture_output=True, text=True
    )
    assert re.search(r"Searching  50%.* left", done.stderr)
    assert nbformat.read("out.ipynb", 4).cells[0].outputs == []


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"M": 0}, "M is 0"),
        ({"M": "five"}, "M is 'five'"),
        ({"method": "darts"}, "Unknown method 'darts'"),
        ({"dataset": "no/such/folder"}, "'no/such/folder' is neither"),
        ({"device": "cuda:99" if torch.cuda.is_available() else "cuda"}, "CUDA GPU"),
    ],
)
def test_a_bad_parameter_stops_the_main_job_before_any_work(parameters, cause, run_notebook):
    with pytest.raises((ValueError, OSError, RuntimeError), match=cause):
        run_notebook("05_search", **parameters)
    assert not Path("runs").exists()


def test_papermill_ends_with_the_cause():
    done, cause = papermill("05_search", MM=5), "Unknown parameter 'MM'. Did you mean 'M'"
    assert done.returncode != 0 and cause in done.stderr.strip().splitlines()[-1]
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("01_data", {"train_size": 100}, "Ankle boot"),
        ("02_space", {"architecture": "amoebanet", "M": 2}, "conv_7x1_1x7"),
        ("03_train", {"architectures": "gdas; best", **SMOKE}, "member 2, test"),
    ],
)
def test_the_other_notebooks_run(name, parameters, expected):
    text, figures, _ = shown(name, **parameters)
    assert expected in text and figures >= 2


def test_selecting_from_brought_predictions_gives_the_reference_picks():
    reference = json.loads((ROOT / "tests/data/pool.json").read_text())
    text, figures, _ = shown("04_select", predictions=ROOT / "tests/data/pool.npz", M=5)
    assert [int(n) for n in re.findall(r"pool\[(\d+)\]", text)] == reference["forward_select"]
    assert "gain" in text and f"{reference['metrics']['nll']:.4f}" in text and figures == 1


def test_selecting_from_a_store_saves_a_model(tiny):
    run = nes.search(tiny, "nes-rs", 2, "smoke", workers=1, figures=False)
    shown("04_select", M=2, model_dir="chosen")
    ours, theirs = (nes.load(f).predict_proba(tiny.test.images) for f in ("chosen", run.folder))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_benchmark_runs():
    """All rows but three, which spend their time in other libraries however small they are."""
    paired = "search_small search_paper drnas_stage2 train randomnas_scoring hessian selection"
    names = [*paired.split(), "heads", "selection_large", "overhead", "workers", "driver"]
    shown("14_speed", smoke=True, repeats=1, only=",".join(names))
    rows = json.loads(Path("results/speed.json").read_text())["rows"]
    assert list(rows) == names and all(rows[name]["ratio"] > 0 for name in paired.split())
    parts = rows["overhead"]["parts"]
    assert min(parts[name] for name in ("steps", "optimisers", "predictions", "start", "rest")) > 0
    assert rows["hessian"]["relative_error"] < 0.01

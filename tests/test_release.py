"""Programs written against a release keep working, and what they stored keeps opening.

scripts/pin_release.py records a release in tests/data/releases. Never edit those records.
"""

import hashlib
import importlib
import inspect
import json
import re
import subprocess
import sys
import tarfile
from functools import reduce
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch

import nes_nb as nes
from nes_nb.searchers.methods import settings_for

ROOT = Path(__file__).parents[1]
RELEASES = {
    path.stem: json.loads(path.read_text())
    for path in sorted((ROOT / "tests/data/releases").glob("*.json"))
}
pytestmark = pytest.mark.filterwarnings("ignore:.*began with the presets of")


def cases(section):
    return [(version, name) for version, record in RELEASES.items() for name in record[section]]


def unpack(version):
    with tarfile.open(ROOT / f"tests/data/releases/{version}.tar.xz") as archive:
        archive.extractall(filter="data")


def contents():
    files = (path for path in Path("runs").rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def broken_arguments(function, recorded):
    """What a call that the recorded arguments allowed would now trip over."""
    signature, faults = inspect.signature(function), []
    names, positional, required = list(signature.parameters), 0, set()
    for text in recorded:
        kind, name, default = re.fullmatch(r"(\w+) (\w+)(?:=(.*))?", text).groups()
        now = signature.parameters.get(name)
        if kind.startswith("VAR"):
            if kind not in [one.kind.name for one in signature.parameters.values()]:
                faults.append(f"*{name} is gone")
            continue
        if kind.startswith("POSITIONAL"):
            if names[positional : positional + 1] != [name] or now.kind.name != kind:
                faults.append(f"{name} has moved")
            positional += 1
        if now is None:
            faults.append(f"{name} is gone")
        elif default not in (None, "...") and repr(now.default) != default:
            faults.append(f"{name} has another default")
        if default is None:
            required.add(name)
    for name, one in signature.parameters.items():
        needed = one.default is one.empty and not one.kind.name.startswith("VAR")
        if needed and name not in required:
            faults.append(f"{name} is now required")
    return faults


def test_the_check_of_arguments_sees_each_kind_of_break():
    recorded = ["POSITIONAL_OR_KEYWORD a", "POSITIONAL_OR_KEYWORD b=1"]
    assert broken_arguments(lambda a, b=1, c=2: None, recorded) == []
    for changed in (
        lambda a: None,
        lambda a, b: None,
        lambda a, b=2: None,
        lambda a, c=0, b=1: None,
        lambda a, *, b=1: None,
        lambda a, b=1, *, c: None,
    ):
        assert broken_arguments(changed, recorded)


@pytest.mark.parametrize("version", RELEASES)
def test_every_name_imports_from_its_old_place_and_takes_its_old_arguments(version):
    faults = {}
    for key, recorded in RELEASES[version]["names"].items():
        module, path = key.split(":")
        value = reduce(getattr, path.split("."), importlib.import_module(module))
        if recorded is not None and (found := broken_arguments(value, recorded)):
            faults[key] = found
    assert not faults


@pytest.mark.parametrize("version", RELEASES)
def test_old_names_come_with_a_star_and_as_attributes(version):
    pairs = [key.split(":") for key in RELEASES[version]["names"]]
    for module, name in (pair for pair in pairs if pair[0].count(".") == 2 and "." not in pair[1]):
        exec(f"from {module} import *", starred := {})
        assert name in starred, module
    script = "import nes_nb as nes; nes.analysis.run.Run, nes.data.copies, nes.data.formats"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("version", "name"), cases("notebooks"))
def test_a_notebook_keeps_its_parameters(version, name):
    cells = nbformat.read(ROOT / f"nbs/{name}.ipynb", 4).cells
    (source,) = (cell.source for cell in cells if "parameters" in cell.metadata.get("tags", []))
    assert set(RELEASES[version]["notebooks"][name]) <= set(re.findall(r"^(\w+) =", source, re.M))


@pytest.mark.parametrize("version", RELEASES)
def test_a_releases_presets_can_still_be_named_and_the_papers_has_not_changed(version):
    for text, digest in RELEASES[version]["presets"].items():
        call = json.loads(text)
        if call["preset"] not in ("paper", "smoke"):
            call["preset"] += "-" + version.rpartition(".")[0]
        assert settings_for(**call).digest() == digest, call


@pytest.mark.parametrize(("version", "name"), cases("finished"))
def test_a_finished_run_opens_and_its_call_returns_it(version, name, in_tmp):
    unpack(version)
    expected, before = RELEASES[version]["finished"][name], contents()
    run = nes.search(**expected["call"])
    assert run.folder == Path(expected["folder"]) and contents() == before
    assert run.result == nes.Run(expected["folder"]).result
    own = expected["call"]["backbone"] if name == "own backbone" else None
    probs = nes.load(run.folder, own).predict_proba(np.load("images.npz")["images"][:4])
    np.testing.assert_allclose(probs, expected["probabilities"], atol=1e-4)
    assert f"{run.metrics['test']['nll']:.3f}" in repr(run) and "epochs=" in run.describe_settings()
    assert run.figures("training")["training"].path.exists() and len(run.table()) == 3 + 2


@pytest.mark.parametrize(("version", "name"), cases("finished"))
def test_the_store_serves_a_run_again_without_training(version, name, in_tmp, monkeypatch):
    unpack(version)
    expected = RELEASES[version]["finished"][name]
    earlier = nes.Run(expected["folder"])
    (earlier.folder / "result.json").unlink()
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_, **__: pytest.fail("It trained."))
    run = nes.search(**expected["call"], workers=1, figures=False)
    assert run.folder == earlier.folder and run.architectures == earlier.architectures
    assert run.metrics["test"]["nll"] == pytest.approx(earlier.metrics["test"]["nll"], abs=1e-6)
    assert len(nes.store_table("runs/store", each=True)) >= len([*Path().glob("runs/store/c*/*")])


@pytest.mark.parametrize(("version", "name"), cases("stopped"))
def test_a_stopped_run_goes_on_from_its_checkpoint(version, name, in_tmp):
    unpack(version)
    expected, folders = RELEASES[version]["stopped"][name], {*Path("runs").iterdir()}
    begun = {path: torch.load(path)["history"] for path in Path("runs").rglob("checkpoint.pt")}
    run = nes.search(**expected["call"], workers=1, figures=False)
    (done,) = (history for path, history in begun.items() if not path.exists())
    history = run.trace.get("search") or run.trace["training"][0]
    assert run.folder in folders and history[: len(done)] == done  # their seconds too
    # Another processor rounds differently
    assert [line["loss"] for line in history] == pytest.approx(expected["losses"], rel=0.01)


def test_an_old_run_says_so_and_does_not_stand_in_for_another_call(in_tmp):
    unpack("0.1.0")
    finished = RELEASES["0.1.0"]["finished"]
    with pytest.warns(UserWarning, match="began with the presets of nes_nb 0.1"):
        nes.search(**finished["pool"]["call"])
    default = finished["default folder"]
    assert nes.search(**default["call"], preset=None).folder == Path(default["folder"])
    with pytest.raises(ValueError, match="holds a run with other settings"):
        nes.search(**finished["pool"]["call"], epochs=1)
    call = finished["darts"]["call"] | {"data": "photos", "workers": 1, "figures": False}
    assert nes.search(**call).result["dataset"]["name"] == "photos"


def test_a_run_at_an_old_preset_does_not_hide_todays(tiny, in_tmp):
    given = {"method": "mhe-sample", "M": 1, "epochs": 1, "threads": 1, "figures": False}
    today, old = (nes.search(tiny, preset=name, **given) for name in ("quick", "quick-0.1"))
    assert nes.search(tiny, **given).folder == today.folder != old.folder

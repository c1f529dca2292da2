"""The shipping guide, followed from a folder of photos to ONNX Runtime."""

import csv
import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.metrics import log_loss, roc_auc_score

import nes_nb as nes
from nes_nb.presets import PRESETS

ROOT = Path(__file__).parents[1]
GUIDE = (ROOT / "nbs/guide/shipping.md").read_text("utf-8")
*WITH_TORCH, WITHOUT_TORCH = re.findall(r"```python\n(.*?)```", GUIDE, re.S)


def write_photos(folder, count, colour, rng, size=(12, 10)):
    Path(folder).mkdir(parents=True)
    for number in range(count):
        pixels = rng.normal(colour, 45) + rng.normal(0, 20, (size[1], size[0], 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(f"{folder}/{number:04}.jpg")


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The guide's variables after its first four steps, at the smoke preset's sizes."""
    rng = np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("guide"))
        patch.setitem(
            PRESETS, "quick", PRESETS["smoke"] | {"heads": {"backbone": "stem", "cells": 1}}
        )
        for name, colour in {
            "rose": (170, 90, 90),
            "=iris": (90, 90, 170),
            "菊": (150, 150, 70),
        }.items():
            write_photos(f"photos/{name}", 200, colour, rng)
        write_photos("other", 30, (110, 110, 110), rng)
        write_photos("new", 5, (170, 90, 90), rng, size=(50, 31))
        Path("steps.py").write_text("\n".join(WITH_TORCH), "utf-8")
        yield runpy.run_path("steps.py") | {"test": nes.load_data("photos").test}


def test_the_result_describes_the_saved_model(followed):
    model, test = followed["model"], followed["test"]
    metrics = json.loads(Path("runs/flowers/result.json").read_text())["metrics"]
    other = sorted(Path("other").iterdir())
    probs, unfamiliar = model.predict_proba(test.images), model.predict_proba(other)
    assert metrics["calibrated"]["nll"] == pytest.approx(log_loss(test.labels, probs), abs=1e-4)
    entropy = stats.entropy(np.concatenate([probs, unfamiliar]), axis=1)
    auroc = roc_auc_score(np.arange(len(entropy)) >= len(test), entropy)
    assert metrics["ood"]["entropy"]["auroc"] == pytest.approx(auroc, abs=1e-3)
    sets, names = model.predict_sets(test.images), [model.classes[n] for n in test.labels]
    covered = np.mean([name in one for name, one in zip(names, sets, strict=True)])
    assert metrics["conformal"]["coverage"] == pytest.approx(covered)
    assert abs(covered - 0.9) < 3 * metrics["conformal"]["standard_error"]
    again = model.evaluate(test.images, names, ood=other)
    assert again["plain"] == pytest.approx(metrics["test"], abs=1e-4)
    assert again["ood"]["entropy"] == pytest.approx(metrics["ood"]["entropy"], abs=1e-3)
    assert "AUROC" in repr(followed["run"]) and "uncertainty" in followed["run"].figures()


@pytest.mark.parametrize("size", [1, 64])
def test_onnx_runtime_matches_the_multi_headed_ensemble(followed, size):
    import onnxruntime

    images = followed["test"].images[:size].numpy()
    session = onnxruntime.InferenceSession(Path("flowers.onnx").read_bytes())
    (probs,) = session.run(None, {"images": images})
    assert probs.shape == (size, 3)
    np.testing.assert_allclose(probs, followed["model"].predict_proba(images), atol=1e-4)


def test_the_last_step_gives_the_models_answer_without_torch(followed):
    Path("serve.py").write_text(f"import sys\nsys.modules['torch'] = None\n{WITHOUT_TORCH}")
    command = [sys.executable, "-X", "utf8", "serve.py"]
    name, confidence = subprocess.check_output(command, encoding="utf-8").split()[:2]
    expected = followed["table"].iloc[1]
    assert name == expected["prediction"]
    assert float(confidence) == pytest.approx(expected["confidence"], abs=1e-4)


def test_the_notebook_writes_the_table_and_names_what_it_cannot_read(followed):
    Path("new/cut.png").write_bytes(b"\x89PNG")
    (line,) = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)
    command = [ROOT / part if part.startswith("nbs/") else part for part in shlex.split(line)]
    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert done.returncode == 0 and "cut.png" in done.stderr, done.stderr
    with Path("answers.csv").open(encoding="utf-8-sig", newline="") as file:
        *rows, last = csv.DictReader(file)
    assert last["file"] == "cut.png" and last["error"]
    entropies = [float(row["entropy"]) for row in rows]
    np.testing.assert_allclose(entropies, followed["table"]["entropy"], atol=1e-5)
    assert "image/png" in nbformat.read("out.ipynb", 4).cells[-2].outputs[0]["data"]


@pytest.mark.parametrize(
    "given",
    [
        {"method": "mhe-sample"},
        {"method": "head-pool"},
        {"method": "head-pool", "joint_epochs": 1},
        {"method": "nes-rs", "backbone": "torch.nn:ReLU", "augment": "flip"},
    ],
    ids=["whole", "on stored features", "joined", "frozen"],
)
def test_the_mirrored_image_is_averaged_in_the_report_the_model_and_its_export(given, tiny, in_tmp):
    import onnxruntime

    small = {"M": 2, "preset": "smoke", "cells": 1, "pool_size": 2, "workers": 1, "figures": False}
    small["ops"] = ["skip", "sep3"]
    run, images = nes.search(tiny, mirror=True, **small | given), tiny.test.images
    model = nes.load(run.folder, given.get("backbone"))
    probs, (network,) = model.predict_proba(images, calibrated=False), model.networks
    assert log_loss(tiny.test.labels, probs, labels=range(10)) == pytest.approx(
        run.metrics["test"]["nll"], abs=1e-4
    )
    session = onnxruntime.InferenceSession(model.export_onnx("model.onnx"))
    (exported,) = session.run(None, {"images": images.flip(3).numpy()})
    np.testing.assert_allclose(exported, model.predict_proba(images), atol=1e-5)
    network.blueprint = network.blueprint.model_copy(update={"mirror": False})
    plain, mirrored = (model.predict_proba(x, calibrated=False) for x in (images, images.flip(3)))
    np.testing.assert_allclose(probs, (plain + mirrored) / 2, atol=1e-6)
    assert np.abs(plain - mirrored).max() > 1e-4

"""Whole runs on pretrained backbones, and under a time limit. Nothing is downloaded."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import nes_nb as nes
from nes_nb.files import read_tensors
from nes_nb.job.time_limit import Pace
from nes_nb.space.pretrained import PretrainedBackbone

pytestmark = pytest.mark.usefixtures("in_tmp")
FAST = {"M": 2, "preset": "smoke", "figures": False, "workers": 1, "cells": 1, "epochs": 1}


def small():
    return nn.Sequential(nn.Conv2d(3, 6, 16, 16), nn.BatchNorm2d(6), nn.ReLU())


@pytest.fixture
def resnet():
    """Options for timm's smallest ResNet, with random weights from a file."""
    save_file(timm.create_model("test_resnet").state_dict(), "weights.safetensors")
    return {"backbone": "timm/test_resnet", "backbone_weights": "weights.safetensors"}


def assert_describes(run, model, data):
    """The reported metrics, which come from cached features, are those of the whole model."""
    probs = torch.from_numpy(model.predict_proba(data.test.images, calibrated=False))
    nll = nn.functional.nll_loss(probs.log(), data.test.labels).item()
    assert nll == pytest.approx(run.metrics["test"]["nll"], abs=1e-4)


def test_every_method_runs_on_features_that_are_computed_once(tiny, monkeypatch):
    module, seen, forward = small(), [], PretrainedBackbone.forward
    monkeypatch.setattr(
        PretrainedBackbone, "forward", lambda self, x: seen.append(len(x)) or forward(self, x)
    )
    options = FAST | {"backbone": module, "augment": "flip", "search_epochs": 2, "pool_size": 3}
    options |= {"population": 2, "evolve_severity": 0}
    runs = [nes.search(tiny, m, **options) for m in nes.METHODS if m != "deepens-fixed"]
    images = 2 * len(tiny.train) + len(tiny.val) + len(tiny.test)
    assert sum(count for count in seen if count > 2) == images - 2  # less one short last batch
    for run in runs:
        assert len(run.model.networks) == 1 and len(run.model.architectures) == 2
        assert_describes(run, run.model, tiny)
    for path in Path("runs/store/candidates").glob("*/weights.safetensors"):
        assert not any(name.startswith("backbone") for name in read_tensors(path))


def test_a_timm_model_loads_from_its_folder_alone(tiny, resnet, monkeypatch):
    run = nes.search(tiny, "nes-rs", **FAST | resnet, pool_size=3, shift=True)
    shutil.rmtree("runs/store")
    Path("weights.safetensors").unlink()
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    assert_describes(run, nes.load(run.folder), tiny)
    assert run.metrics["shift"]["5"]["nll"] != run.metrics["test"]["nll"]
    with pytest.raises(ValueError, match="not made with a module of yours"):
        nes.load(run.folder, backbone=small())


def test_fine_tuning_starts_from_the_weights_and_moves_them_at_its_own_rate(tiny):
    module, moved = small(), []
    before = module[0].weight.detach().clone()
    for factor in (0.1, 0.2):  # one step each, so the change is proportional to the rate
        options = {"backbone": module, "finetune": True, "backbone_lr_factor": factor}
        run = nes.search(tiny, "mhe-sample", **FAST, **options, batch_size=64)
        moved.append(run.model.networks[0].backbone.layers[0][0].weight.detach() - before)
    assert module[0].weight.equal(before) and moved[0].abs().max() > 1e-4
    torch.testing.assert_close(moved[1], 2 * moved[0], atol=1e-6, rtol=1e-3)
    assert not Path("runs/store/features").exists()


def test_a_search_before_fine_tuning_uses_the_frozen_features(tiny, resnet):
    run = nes.search(tiny, "drnas", **FAST | resnet, finetune=True, search_epochs=2)
    assert [path.name for path in Path("runs/store/features").rglob("*.npy")] == ["train.npy"]
    assert_describes(run, nes.load(run.folder), tiny)


def test_an_own_module_is_given_again_and_never_imported_from_the_saved_name(tiny, monkeypatch):
    Path("my_backbone.py").write_text(
        "from torch import nn\ndef make():\n    return nn.Conv2d(3, 6, 16, 16)\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    run = nes.search(tiny, "mhe-sample", **FAST, backbone="my_backbone:make")
    with pytest.raises(ValueError, match=r"nes.load\(folder, backbone=module\)"):
        nes.load(run.folder)
    for given in ("my_backbone:make", nn.Conv2d(3, 6, 16, 16)):
        assert_describes(run, nes.load(run.folder, backbone=given), tiny)
    with pytest.raises(ValueError, match="built like"):
        nes.load(run.folder, backbone=small())


def test_workers_give_the_same_result_on_a_module_that_they_cannot_import(tiny):
    class Mine(nn.Conv2d):
        def forward(self, x):
            return {"last": super().forward(x).tanh()}

    options = FAST | {"backbone": Mine(3, 6, 16, 16), "finetune": True}
    first, second = (
        nes.search(tiny, "deepens-sample", **options | {"workers": n}, run_dir=f"{n}/run")
        for n in (1, 2)
    )
    assert first.metrics == second.metrics


def test_photos_are_read_at_the_backbones_size():
    pixels = np.random.default_rng(0).integers(256, size=(12, 150, 300, 3), dtype=np.uint8)
    for index, image in enumerate(pixels):
        Path(f"photos/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{index % 2}/{index}.jpg")
    options = FAST | {"backbone": small(), "cache_dir": "cache"}
    for given, shape in [({}, [3, 112, 224]), ({"backbone_size": 96}, [3, 48, 96])]:
        run = nes.search("photos", "mhe-sample", **options, **given)
        assert run.result["dataset"]["shape"] == shape
    with pytest.warns(UserWarning, match="max_size=224"):
        nes.search(nes.load_data("photos", cache_dir="cache"), "mhe-sample", **options)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"finetune": True}, "finetune needs a pretrained backbone"),
        ({"backbone": "resnet18"}, "timm/resnet18"),
        ({"backbone": small(), "space": "darts"}, "needs space 'heads'"),
        ({"backbone": small(), "augment": "crop-flip"}, "computed only once"),
        ({"backbone": small(), "backbone_stride": 8}, "is for timm models"),
        ({"backbone": small(), "backbone_lr_factor": 1}, "needs finetune"),
        ({"backbone": small(), "backbone_size": 64, "image_size": 99}, "above backbone_size"),
        ({"search_backbone": "timm/resnet18"}, "search_backbone cannot"),
        ({"time_limit": "1h", "executor": "submitit-local"}, "needs executor='local'"),
        ({"time_limit": 1}, "smallest run needs"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(given, cause, tiny):
    with pytest.raises(ValueError, match=cause):
        nes.search(tiny, "nes-rs", **FAST | given)
    assert not list(Path().rglob("record.json")) + list(Path().rglob("settings.json"))


@pytest.mark.parametrize(("method", "size"), [("drnas", "search_epochs"), ("nes-rs", "pool_size")])
def test_a_generous_limit_is_measured_and_recorded(method, size, tiny):
    options = FAST | {"epochs": None, size: 2, "backbone": small()}
    run = nes.search(tiny, method, **options, time_limit="10h")
    assert run.settings["epochs"] == len(run.trace["training"][0]) == 4
    assert run.settings[size] == 2 and "36000 s chose epochs=4" in repr(run)


def test_a_resumed_run_keeps_its_sizes_on_a_faster_machine(tiny, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    options = FAST | {"method": "mhe-sample", "epochs": None, "batch_size": 8, "run_dir": "a"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("nes_nb.job.main.measure", lambda *_: Pace(multi=(100, 0)))
        patch.setattr("nes_nb.job.main.write_run", stop)
        nes.search(tiny, **options, time_limit=10_000)
    run = nes.search(tiny, **options, time_limit=10_000)
    assert run.result["dataset"]["train"] == run.settings["train_size"] < len(tiny.train)
    assert len(list(Path("store/candidates").iterdir())) == 1
    sizes = run.trace["time_limit"]["chosen"] | {"run_dir": "again/b"}
    assert nes.search(tiny, **options | sizes).metrics == run.metrics
    with pytest.raises(ValueError, match="time_limit: chooses"):
        nes.search(tiny, **options | {"epochs": 2}, time_limit=10_000)

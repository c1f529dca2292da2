"""`nes.fit` and the transfer space, on tiny random models and on one real one if it can be had."""

import json
import pickle
import shutil
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from sklearn.base import clone
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import cross_val_predict
from torch import nn

import nes_nb as nes
from nes_nb.data.splits import Data
from nes_nb.devices import computing
from nes_nb.ensemble.calibration import fit_temperature
from nes_nb.job.reselect import from_store, open_store
from nes_nb.space.hub import check_reachable
from nes_nb.space.pretrained import LayerBackbone
from nes_nb.study.rivals import rival_scores
from nes_nb.training.loop import Learner

pytestmark = pytest.mark.usefixtures("in_tmp")
FAST = {"preset": "smoke", "figures": False, "workers": 1, "device": "cpu", "backbone_size": 16}


def assert_describes(run, model, data):
    """The metrics come from cached features of 16 bits, and the saved model agrees with them."""
    probs = torch.from_numpy(model.predict_proba(data.test.images))
    nll = nn.functional.nll_loss(probs.log(), data.test.labels).item()
    assert nll == pytest.approx(run.metrics["calibrated"]["nll"], abs=0.02)


@pytest.fixture
def vit():
    save_file(timm.create_model("test_vit").state_dict(), "vit.safetensors")
    return {"backbone": "timm/test_vit", "backbone_weights": "vit.safetensors"}


def test_a_search_from_nothing_on_your_own_images_mentions_fit(tiny_file, hub_folder):
    small = {"preset": "smoke", "figures": False, "epochs": 1, "cells": 1}
    assert "nes.fit" in repr(nes.search(tiny_file, "mhe-sample", 1, **small))
    assert "nes.fit" not in repr(nes.train(tiny_file, "linear", backbone=hub_folder(), **FAST))


def test_the_rivals_refuse_a_time_limit():
    with pytest.raises(ValueError, match="Unset time_limit"):
        next(rival_scores("photos", 0, ["probe"], time_limit=60))


def test_a_tail_sees_all_patches_in_its_last_epoch(tiny, hub_folder, monkeypatch):
    halved = []
    monkeypatch.setattr(
        "nes_nb.space.transfer._half_of_the_patches", lambda x, _: halved.append(len(x)) or x
    )
    nes.train(tiny, "tail", space="transfer", backbone=str(hub_folder()), epochs=3, **FAST)
    assert sum(halved) == 2 * len(tiny.train)


def test_fit_saves_one_trunk_and_reports_its_choice(tiny, hub_folder, outcome):
    folder = shutil.copytree(hub_folder(), "model")
    given = FAST | {"backbone": "model", "bfloat16": False}
    run = nes.fit(tiny, run_dir="a/run", **given)
    assert outcome(run.folder) == outcome(nes.fit(tiny, run_dir="b/run", **given).folder)
    assert len(run.architectures) == 5 and len(run.figures("pool", "cells")) == 2
    assert min(head["nll"] for head in run.trace["pool"]) >= run.trace["pick_nll"][0] - 1e-6
    for text in ("./model at 16x16", "A linear probe has", "MB, and one image takes"):
        assert text in repr(run)
    assert run.result["model"]["megabytes"] * 1e6 == Path("a/run/model.safetensors").stat().st_size
    shutil.rmtree(folder), shutil.rmtree("a/store")
    model, passes = nes.load("a/run"), []
    model.networks[0].backbone.layers[0].stem.register_forward_hook(lambda *_: passes.append(1))
    assert_describes(run, model, tiny)
    assert len(model.networks) == len(passes) == 1


@pytest.mark.parametrize("method", ["nes-rs", "nes-re", "nes-bo"])
def test_pool_methods_search_the_space_over_two_backbones(method, tiny, hub_folder):
    backbones = [hub_folder(), hub_folder("resnet")]
    given = FAST | {"space": "transfer", "backbone": backbones, "pool_size": 8, "epochs": 1}
    run = nes.search(tiny, method, 6, **given | {"backbone_size": 32})
    model = nes.load(run.folder)
    used = {str(backbones["backbone=2" in text]) for text in run.architectures}
    assert sorted(one.backbone for one in model.blueprints) == sorted(used)
    assert model.architectures == run.architectures
    assert_describes(run, model, tiny)


def test_onnx_matches_a_mixed_ensemble(tiny, hub_folder):
    import onnxruntime

    heads = ["tail", "mlp layers=4,12 pool=max backbone=2", "linear layers=8", "tail backbone=2"]
    backbones = f"{hub_folder()}, {hub_folder('resnet')}"
    run = nes.train(tiny, heads, **FAST | {"backbone": backbones, "backbone_size": 36})
    assert len(run.model.networks) == 2
    session = onnxruntime.InferenceSession(run.model.export_onnx("a.onnx").read_bytes())
    for images in (tiny.test.images[:1], tiny.test.images):
        (probs,) = session.run(None, {"images": images.numpy()})
        np.testing.assert_allclose(probs, run.model.predict_proba(images), atol=1e-4)


def test_a_tail_starts_from_the_backbone_and_the_unread_blocks_are_dropped(tiny, vit):
    run = nes.train(tiny, "tail layers=8", **FAST | vit | {"backbone_size": 32})
    (network,) = nes.load(run.folder).networks
    assert len(network.backbone.layers[0].blocks) == 4  # of six
    original = timm.create_model("test_vit", checkpoint_path="vit.safetensors")
    moved = network.heads[0].tail.blocks[5].mlp.fc1.weight - original.blocks[5].mlp.fc1.weight
    assert 0 < moved.abs().max() < 4 * 1e-4  # four steps at a tenth of lr
    assert_describes(run, run.model, tiny)


def test_each_member_is_calibrated_on_the_selection_rows(tiny, hub_folder):
    given = FAST | {"backbone": hub_folder(), "bfloat16": False}
    run = nes.train(tiny, ["linear", "mlp lr=0.01"], **given)
    rows = tiny.val.take(tiny.selection_rows)
    for logits, head in zip(run.model(rows.images), run.model.networks[0].heads, strict=True):
        assert head.temperature != 1
        if 0.11 < head.temperature < 9.9:
            again = fit_temperature(logits.detach().log_softmax(1), rows.labels)
            assert again == pytest.approx(1, abs=0.01)


def test_bfloat16_features_and_tails_stay_close(tiny, hub_folder, monkeypatch):
    given, tables = FAST | {"backbone": hub_folder()}, []
    for fast in (False, True):
        monkeypatch.setattr("nes_nb.training.features.has_bfloat16", lambda _, fast=fast: fast)
        monkeypatch.setattr("nes_nb.training.loop.cpu_has_bfloat16", lambda _, fast=fast: fast)
        run = nes.train(tiny, "tail", run_dir=f"{fast}/run", **given)
        assert_describes(run, run.model, tiny)
        tables += [np.load(path).astype(float) for path in Path(str(fast)).rglob("val.npy")]
    assert 0 < np.abs(tables[0] - tables[1]).mean() < 0.03 * np.abs(tables[0]).mean()


@pytest.mark.parametrize("method", ["drnas", "mhe-sample"])
def test_cell_heads_run_on_a_transformers_patches(method, tiny, vit):
    given = FAST | vit | {"backbone_size": 64, "cells": 1, "epochs": 1}
    run = nes.search(tiny, method, 2, finetune=method == "mhe-sample", **given)
    assert_describes(run, nes.load(run.folder), tiny)


def test_a_module_of_your_own_gets_no_tails_and_a_store_can_be_selected_from_again(tiny):
    from nes_nb.ensemble.selection import select

    module = nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.Flatten())
    run = nes.fit(tiny, backbone=module, **FAST)
    assert not any("tail" in head["architectures"][0] for head in run.trace["pool"])
    assert_describes(run, nes.load(run.folder, backbone=module), tiny)
    source = from_store(open_store("runs/store"))
    assert len(select(source.pool, 3).members) == 3


@pytest.fixture
def slow(monkeypatch):
    """A clock that moves only when the backbone sees an image or a head takes a step."""
    now, cost = [0.0], {"image": 0.1, "step": 1.0}
    see, step = LayerBackbone.forward, Learner.step

    def seeing(self, x):
        now[0] += cost["image"] * len(x) * (self.size[0] / 112) ** 2
        return see(self, x)

    def stepping(self, *batch):
        now[0] += cost["step"]
        return step(self, *batch)

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "process_time", lambda: now[0])
    monkeypatch.setattr(LayerBackbone, "forward", seeing)
    monkeypatch.setattr(Learner, "step", stepping)
    return cost


def timed(data, limit, **given):
    start = time.perf_counter()
    given = FAST | {"backbone_size": None, "epochs": 2, "run_dir": f"{limit}/run"} | given
    return nes.fit(data, limit, **given), time.perf_counter() - start


def test_more_time_tries_more_heads_and_never_selects_worse(tiny, hub_folder, slow):
    runs = [timed(tiny, limit, backbone=hub_folder("resnet")) for limit in (50, 90, 400)]
    assert [seconds <= run.settings["time_limit"] for run, seconds in runs] == [True] * 3
    pools = [[head["hash"] for head in run.trace["pool"]] for run, _ in runs]
    assert len(pools[0]) < len(pools[1]) < len(pools[2])
    assert all(pools[2][: len(pool)] == pool for pool in pools)
    nll = [run.trace["pick_nll"][-1] for run, _ in runs]
    assert nll == sorted(nll, reverse=True) and runs[2][0].trace["plan"]["sizes"] == [112, 168, 224]


@pytest.mark.parametrize(
    ("used", "limit", "threads"),
    [([100, 10, 0, 0], 50, 2), ([0, 100, 0, 0], 50, 1), ([0, 100, 100, 100], 50, 1)]
    + [([0, 100, 100, 100], None, 2)],
)
def test_a_timed_run_takes_only_its_idle_cores(used, limit, threads, tiny, monkeypatch):
    seen = []

    def stop(*_):
        seen.append(torch.get_num_threads())
        raise KeyboardInterrupt

    monkeypatch.setattr("psutil.cpu_percent", lambda *_, **__: used)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {1, 2}, raising=False)
    monkeypatch.setattr("nes_nb.job.main._load", stop)
    with computing(2):
        with pytest.raises(KeyboardInterrupt):
            nes.fit(tiny, limit, **FAST)
        assert seen == [threads] and torch.get_num_threads() == 2


def test_figures_are_drawn_only_while_there_is_time(tiny, hub_folder, slow, monkeypatch):
    drawn = []
    monkeypatch.setattr("nes_nb.job.run._picture", lambda path, _: drawn.append(path.stem))
    monkeypatch.setattr(time, "perf_counter", lambda: time.process_time() + 4 * len(drawn))
    _, seconds = timed(tiny, 50, backbone=hub_folder("resnet"), figures=True)
    assert 0 < len(drawn) < 6 and seconds <= 55


def test_too_little_time_takes_smaller_and_fewer_images(hub_folder, slow, monkeypatch):
    whole, slow["step"] = nes.load_data(train_size=1000, image_size=8), 0.01
    data = Data("some", whole.classes, *(split.take(slice(1000)) for split in whole._splits))
    measure = nes.job.plan._first_pass

    def then_busy(*arguments):
        seconds = measure(*arguments)
        slow["image"] *= 3
        return seconds

    monkeypatch.setattr("nes_nb.job.plan._first_pass", then_busy)
    run, seconds = timed(data, 60, backbone=hub_folder("resnet"), train_size=1000)
    assert seconds <= 60 and run.trace["plan"]["sizes"][0] == 56
    assert 32 < run.result["dataset"]["train"] < 1000 and "left room for only" in repr(run)


@pytest.mark.parametrize(
    ("many", "limit", "given", "layer"),
    [(10, None, None, 2), (10**6, None, None, 8), (10, 20, None, 8), (10, None, 4, 4)],
)
def test_many_images_get_a_longer_tail_if_there_is_time(
    many, limit, given, layer, tiny, hub_folder, monkeypatch
):
    monkeypatch.setattr("nes_nb.job.plan.MANY_IMAGES", many)
    monkeypatch.setattr("nes_nb.job.plan._first_pass", lambda *_: 5)
    monkeypatch.setattr(time, "perf_counter", lambda: 0)
    run = nes.fit(tiny, limit, **FAST, M=8, backbone=hub_folder(), tail_layer=given)
    tails = {text.split()[1] for text in run.architectures if text.startswith("tail")}
    assert tails == {f"layers={layer}", "layers=10"}
    assert_describes(run, nes.load(run.folder), tiny)


@pytest.mark.parametrize(
    ("family", "size", "layer"), [("dinov2", 16, 2), ("dinov2", 32, None), ("resnet", 32, None)]
)
def test_the_longer_tail_is_left_out_where_it_costs_too_much(
    family, size, layer, tiny, hub_folder, monkeypatch
):
    monkeypatch.setattr("nes_nb.job.plan.MANY_IMAGES", 10)
    monkeypatch.setattr("nes_nb.job.plan._first_pass", lambda *_: 5)
    monkeypatch.setattr(time, "perf_counter", lambda: 0)
    run = nes.fit(tiny, 60, **FAST | {"backbone_size": size}, backbone=hub_folder(family))
    assert run.trace["plan"]["tail_layer"] == layer


def test_a_tail_needs_its_layer_cached(tiny, vit):
    with pytest.raises(ValueError, match="Set tail_layer=2"):
        nes.train(tiny, "tail layers=2", **FAST | vit)
    assert not [*Path().rglob("train.npy")]
    with pytest.raises(ValueError, match="needs space='transfer'"):
        nes.search(tiny, "mhe-sample", tail_layer=2, **FAST | vit)
    run = nes.train(tiny, "tail layers=2", tail_layer=2, **FAST | vit | {"backbone_size": 32})
    (network,) = run.model.networks
    original = timm.create_model("test_vit", checkpoint_path="vit.safetensors")
    moved = [
        (network.heads[0].tail.blocks[n].mlp.fc1.weight - original.blocks[n].mlp.fc1.weight).norm()
        for n in (1, 5)
    ]
    assert len(network.backbone.layers[0].blocks) == 1 and 0 < moved[0] < moved[1] / 5


def test_a_killed_run_resumes_on_what_it_had(tiny, hub_folder, slow, outcome):
    given, epochs = {"backbone": hub_folder("resnet"), "backbone_size": 32}, []

    def kill(line):
        epochs.append(line)
        if len(epochs) == 5:
            raise KeyboardInterrupt

    whole, _ = timed(tiny, 1000, run_dir="a/run", **given)
    with suppress(KeyboardInterrupt):
        timed(tiny, 1000, callbacks=[kill], **given)
    assert len(epochs) == 5
    slow["image"] = 1000  # so the features must not be computed again
    resumed, _ = timed(tiny, 1000, **given)
    assert resumed.metrics["calibrated"] == whole.metrics["calibrated"]


def test_the_classifier_works_in_scikit_learn(hub_folder):
    rng = np.random.default_rng(0)
    names = np.array([f"level {n}" for n in range(12)])  # so that 10 sorts before 2
    y = np.tile(np.arange(12), 12)
    X = (rng.integers(256, size=(12, 8, 8, 3))[y] * 0.9 + rng.random((144, 8, 8, 3))).astype("B")
    estimator = nes.Classifier(**FAST, backbone=hub_folder(), M=2, epochs=3, batch_size=8)
    copy = clone(estimator).set_params(M=1)
    assert (estimator.get_params()["M"], copy.get_params()["M"]) == (2, 1)
    probs = cross_val_predict(copy, X, names[y], cv=2, method="predict_proba")
    assert (np.sort(names)[probs.argmax(1)] == names[y]).mean() > 0.9
    fitted = pickle.loads(pickle.dumps(copy.fit(X, y + 5)))
    display = ConfusionMatrixDisplay.from_estimator(fitted, X, y + 5)
    assert display.confusion_matrix.trace() > 130 and fitted.score(X, y + 5) > 0.9


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"backbone": "wrn-10-1"}, "needs a pretrained backbone"),
        ({"backbone": []}, "empty list"),
        ({"space": "heads"}, "needs space 'transfer'"),
        ({"method": "drnas"}, "call search"),
        ({"finetune": True}, "finetune is for cell heads"),
        ({"backbone": ["a/b", nn.Identity()]}, "in its first place"),
        ({"time_limit": "soon"}, "expected seconds"),
    ],
)
def test_settings_that_fit_cannot_meet_are_refused(given, cause, tiny):
    with pytest.raises(ValueError, match=cause):
        nes.fit(tiny, **FAST | given)


def test_other_misuses_of_the_space_are_named(tiny, hub_folder):
    given = FAST | {"backbone": hub_folder()}
    with pytest.raises(ValueError, match="needs space 'heads'"):
        nes.search(tiny, "drnas", space="transfer", **given)
    with pytest.raises(ValueError, match="list of backbones needs"):
        nes.search(tiny, backbone=["a/b", "c/d"])
    with pytest.raises(ValueError, match="needs backbone 2"):
        nes.train(tiny, "linear backbone=2", **given)
    with pytest.warns(UserWarning, match="ignores lr"):
        nes.train(tiny, "linear", lr=0.5, **given)


def test_dinov2_learns_from_a_few_images_and_loads_from_its_run():
    try:
        check_reachable("facebook/dinov2-small", "model.safetensors")
    except Exception as error:
        pytest.skip(f"DINOv2 cannot be had: {error}")
    whole = nes.load_data(train_size=100)
    data = Data("few", whole.classes, whole.train, *(s.take(slice(50)) for s in whole._splits[1:]))
    run = nes.train(data, "linear layers=8,12", backbone_size=56, figures=False)
    assert run.metrics["test"]["error"] < 0.45  # chance is 0.9
    described = json.loads((run.folder / "model.json").read_text())["networks"][0]["pretrained"]
    assert described["interpolation"] == "bicubic" and len(described["layers"]) == 12
    assert_describes(run, nes.load(run.folder), data)

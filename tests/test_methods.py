"""What every method must do, in every space that it runs in."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import nes_nb as nes
from nes_nb.data.shift import shifted
from nes_nb.searchers import methods
from nes_nb.searchers.context import choose
from nes_nb.searchers.drnas import DrNAS
from nes_nb.searchers.methods import Method, method_named, register
from nes_nb.searchers.pcdarts import PCDarts
from nes_nb.searchers.randomnas import RandomNAS
from nes_nb.space.spaces import SPACES

pytestmark = pytest.mark.usefixtures("in_tmp")

SMOKE = {"preset": "smoke", "device": "cpu", "workers": 1, "figures": False}
CASES = [(method, "heads") for method in nes.METHODS]
CASES += [("nes-rs", "nb201"), ("nes-re", "darts"), ("nes-bo", "nb201"), ("nes-joint", "darts")]
CASES += [("deepens-fixed", "darts"), ("deepens-fixed", "nb201"), ("hyperdeepens", "nb201")]


def nll_of(model, split, calibrated=False):
    probs = model.predict_proba(split.images, calibrated=calibrated)
    return -np.log(probs[np.arange(len(split)), split.labels]).mean()


def trained(store="runs/store"):
    return {path.parent.name for path in Path(store).glob("candidates/*/record.json")}


@pytest.mark.parametrize(("method", "space"), CASES)
def test_a_method_saves_m_members_that_give_its_metrics_and_repeats(method, space, tiny, outcome):
    given = {"space": space, "pool_size": 4, "batch_size": 64, **SMOKE}
    if method == "deepens-fixed":
        given["architecture"] = SPACES[space].published[-1]
    run, again = (nes.search(tiny, method, 2, run_dir=f"{name}/run", **given) for name in "ab")
    assert outcome(run.folder) == outcome(again.folder)

    result = json.loads(Path("a/run/result.json").read_text())
    keys = "format method M settings dataset architectures parameters metrics seconds versions"
    assert result.keys() >= {*keys.split(), "hardware"}
    assert [SPACES[space].parse(text) for text in run.architectures] == run.architectures

    model = nes.load("a/run")
    assert len(run.architectures) == len(model.member_logits(tiny.test.images)) == 2
    assert len(model.networks) == (1 if method_named(method).multi_headed else 2)
    assert result["parameters"] == sum(parameter.numel() for parameter in model.parameters())
    assert nll_of(model, tiny.val) == pytest.approx(run.metrics["val"]["nll"], abs=1e-4)
    assert nll_of(model, tiny.test) == pytest.approx(run.metrics["test"]["nll"], abs=1e-4)
    calibrated = nll_of(model, tiny.test, calibrated=True)
    assert calibrated == pytest.approx(run.metrics["calibrated"]["nll"], abs=1e-4)
    wrong = model.predict_proba(tiny.test.images).argmax(1) != tiny.test.labels.numpy()
    assert wrong.mean() == pytest.approx(run.metrics["test"]["error"])


@pytest.mark.parametrize("method", nes.METHODS)
def test_a_method_respects_the_limit_on_parameters(method, tiny):
    given = {"backbone": "stem", "cells": 1, "pool_size": 3, "population": 2, "joint_epochs": 1}
    given |= {"epochs": 1, "search_epochs": 2, "batch_size": 64, "evolve_severity": 0, **SMOKE}
    if method == "deepens-fixed":
        given["architecture"] = SPACES["heads"].sample(np.random.default_rng(0))
    run = nes.search(tiny, method, 2, channels=16, max_parameters=5000, **given)
    assert 3500 < sum(parameter.numel() for parameter in run.model.parameters()) <= 5000
    assert nll_of(run.model, tiny.test) == pytest.approx(run.metrics["test"]["nll"], abs=1e-4)


def test_given_architectures_need_only_fit_the_limit_themselves(tiny):
    given = {"backbone": "stem", "cells": 1, "channels": 2, "epochs": 1, **SMOKE}
    free = nes.train(tiny, ["max3@0+avg3@1"] * 2, **given)
    size = free.result["parameters"]
    assert nes.train(tiny, free.architectures, max_parameters=size, **given).metrics == free.metrics


@pytest.mark.parametrize("method", ["pcdarts", "drnas", "randomnas", "headwise"])
def test_whole_networks_are_searched_with_only_the_stem_shared(method, tiny):
    run = nes.search(tiny, method, 2, backbone="stem", search_epochs=2, epochs=1, **SMOKE)
    (network,) = run.model.networks
    assert [weight.shape for weight in network.backbone.parameters()] == [(16, 1, 3, 3)]
    assert len(set(run.architectures)) == len(network.heads) == 2


@pytest.mark.parametrize("M", [1, 3, 5, 10])
@pytest.mark.parametrize("method", ["pcdarts", "drnas", "randomnas"])
def test_each_searcher_works_for_each_ensemble_size(method, M, tiny):
    run = nes.search(tiny, method, M, cells=1, search_epochs=2, epochs=1, **SMOKE)
    assert len(set(run.architectures)) == M == len(run.model.member_logits(tiny.val.images))
    test = run.metrics["test"]
    assert test["oracle_nll"] - 1e-6 <= test["nll"] <= test["member_nll"] + 1e-6


@pytest.mark.parametrize("kind", [PCDarts, DrNAS, RandomNAS])
def test_a_few_steps_run_at_the_papers_size(kind, make_searcher):
    images = torch.randint(256, (130, 3, 32, 32), dtype=torch.uint8)
    data = nes.load_data((images.repeat(2, 1, 1, 1), torch.arange(260) % 100))
    searcher = make_searcher(kind, data, "paper", search_batch_size=4)
    assert searcher.net.features(images[:2]).shape == (2, 64, 16, 16)
    for epoch in (0, 20, 25, 49):  # in warm-up and after it, in both stages of DrNAS
        searcher.begin_epoch(epoch)
        assert searcher.step(images[:4], torch.arange(4)).isfinite()
    assert searcher.probe(images[:2]).shape == (3, 2, 100)


@pytest.mark.parametrize(
    ("shape", "classes"),
    [((1, 7, 7), 2), ((1, 28, 28), 3), ((3, 33, 31), 12), ((3, 224, 224), 2), ((1, 1, 1), 2)],
)
@pytest.mark.parametrize("method", ["pcdarts", "drnas", "randomnas", "deepens-sample"])
def test_awkward_images_and_a_last_batch_of_one_work(method, shape, classes):
    images = torch.randint(256, (49, *shape), dtype=torch.uint8)
    source = images, torch.arange(49) % classes
    given = {"train_size": 17, "batch_size": 8, "epochs": 1, "search_epochs": 2, **SMOKE}
    run = nes.search(source, method, 2, space="darts" if "deepens" in method else None, **given)
    probs = run.model.predict_proba(images[:3])
    assert probs.shape == (3, classes)
    np.testing.assert_allclose(run.model.predict_proba(images[:1]), probs[:1], atol=1e-5)
    assert ("resized from 224x224 to 64x64" in repr(run)) == (shape[1] == 224)


@pytest.mark.parametrize("method", ["drnas", "nes-re"])
def test_test_and_conformal_data_steer_nothing(method, tiny):
    labels = tiny.val.labels.clone()
    labels[tiny.conformal_rows] = 0
    test = replace(tiny.test, images=255 - tiny.test.images, labels=tiny.test.labels.flip(0))
    other = replace(tiny, val=replace(tiny.val, labels=labels), test=test)
    first, second = (nes.search(data, method, 2, **SMOKE) for data in (tiny, other))
    assert first.metrics["test"] != second.metrics["test"]
    weights = [(run.folder / "model.safetensors").read_bytes() for run in (first, second)]
    one, two = (json.loads((run.folder / "model.json").read_text()) for run in (first, second))
    assert one.pop("conformal") != two.pop("conformal")  # all that those rows are for
    assert one | {"crc32": 0} == two | {"crc32": 0} and weights[0] == weights[1]


def test_methods_train_only_what_the_store_lacks(tiny):
    first = nes.search(tiny, "nes-rs", 2, pool_size=4, **SMOKE)
    stamps = {path: path.stat().st_mtime_ns for path in Path("runs").rglob("weights.*")}
    assert len(trained()) == 4
    deep = nes.search(tiny, "deepens-rs", 2, pool_size=4, **SMOKE)
    assert len(trained()) == 4 + 2
    assert deep.result["seconds"]["search"] == first.result["seconds"]["search"]
    nes.search(tiny, "nes-rs", 3, pool_size=7, **SMOKE)
    assert len(trained()) == 4 + 2 + 3
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps


def test_a_change_to_the_final_training_reuses_the_search(tiny):
    first, second = (nes.search(tiny, "pcdarts", 2, epochs=n, **SMOKE) for n in (1, 2))
    assert first.result["seconds"]["search"] == second.result["seconds"]["search"]
    assert len(trained()) == 2


@pytest.mark.parametrize("rule", ["forward-replace", "top-m", "diverse", "stacked"])
def test_every_selection_rule_saves_the_model_that_it_reports(rule, tiny):
    size = 2 if rule == "forward-replace" else 4
    run = nes.search(tiny, "nes-rs", 3, pool_size=size, selection=rule, **SMOKE)
    assert run.result["parameters"] == sum(p.numel() for p in run.model.parameters())
    assert len(run.architectures) == 3 and (run.model.weights is not None) == (rule == "stacked")
    assert nll_of(run.model, tiny.test) == pytest.approx(run.metrics["test"]["nll"], abs=1e-4)


def test_a_run_selects_on_shifted_validation_data_and_reports_by_severity(tiny):
    run = nes.search(tiny, "nes-rs", 2, shift=True, select_severity=4, **SMOKE)
    assert list(run.metrics["shift"]) == list("012345") and "approximation" in repr(run)
    for severity, metrics in run.metrics["shift"].items():
        nll = nll_of(run.model, shifted(tiny, "test", int(severity)))
        assert nll == pytest.approx(metrics["nll"], abs=1e-4)
    judged = shifted(tiny, "val", 4).take(tiny.selection_rows)
    assert nll_of(run.model, judged) == pytest.approx(run.trace["pick_nll"][-1], abs=1e-4)
    assert len(list(Path("runs/store/data").glob("*/*-shift*"))) == 5 + 1
    assert list(run.figures()) == [
        "pool",
        "cells",
        "training",
        "reliability",
        "uncertainty",
        "confusion",
        "mistakes",
        "shift",
    ]


def test_workers_and_executors_do_not_change_the_result(tiny, outcome):
    given = SMOKE | {"method": "nes-re", "M": 2, "brood": 2}
    alone = nes.search(tiny, **given, run_dir="a/run")
    side_by_side = nes.search(tiny, **given | {"workers": 2}, run_dir="b/run")
    with ThreadPoolExecutor(3) as executor:
        handed_out = nes.search(tiny, **given, executor=executor, run_dir="c/run")
    assert outcome(alone.folder) == outcome(side_by_side.folder) == outcome(handed_out.folder)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"method": "nes-re", "M": 5, "pool_size": 4}, "M=5 members from a pool of 4"),
        ({"method": "hyperdeepens", "M": 5, "pool_size": 4}, "M=5 members from a pool of 4"),
        ({"backbone": "resnet", "search_backbone": "stem"}, "Unknown backbone 'resnet'"),
        ({"method": "nes-rs", "space": "darts", "backbone": "stem"}, "has no backbone"),
        ({"channels": 10}, "multiple of 4"),
        ({"final_divisor": 3}, "multiple of 3"),
        ({"search_epochs": 1}, "two stages"),
        ({"train_size": 65}, "64 training images"),
        ({"shift": True, "frost_dir": "nowhere"}, "nowhere"),
        ({"method": "nes-rs", "space": "nb201", "drop_path": 0.1}, "no drop_path"),
        ({"max_parameters": 20_000}, "one backbone can need"),
        ({"method": "nes-rs", "max_parameters": 50_000}, "3 backbones can need"),
        ({"method": "nes-joint", "max_parameters": 65_000}, "3 backbones can need"),
        ({"method": "head-pool", "M": 5, "pool_size": 4}, "M=5 members from a pool of 4"),
        ({"executor": "cloud"}, "executor is 'cloud'"),
    ],
)
def test_impossible_settings_are_refused_before_any_training(given, cause, tiny):
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        nes.search(tiny, **SMOKE | given)
    assert {path.name for path in Path().rglob("*") if path.is_file()} <= {"lock", "claim"}


def test_a_registered_method_runs_like_a_built_in_one(tiny, own_tables):
    register("evens", Method(lambda context: choose(context, [*map(context.draw, (0, 2, 4))])))
    assert nes.search(tiny, "evens", 2, **SMOKE).result["method"] == "evens" == methods.METHODS[-1]
    assert len(trained()) == 3
    with pytest.raises(ValueError, match="taken"):
        register("drnas", method_named("evens"))


def test_validation_data_cut_from_the_test_split_is_not_confused_with_it(tiny):
    data = replace(tiny, val=tiny.test.take(slice(25)), test=tiny.test.take(slice(25, 50)))
    run = nes.search(data, "deepens-sample", 2, **SMOKE)
    assert nll_of(run.model, data.val) == pytest.approx(run.metrics["val"]["nll"], abs=1e-4)
    assert nll_of(run.model, data.test) == pytest.approx(run.metrics["test"]["nll"], abs=1e-4)


def test_hyperdeepens_records_the_settings_that_it_chose(tiny):
    run = nes.search(tiny, "hyperdeepens", 2, architecture="wrn-block", **SMOKE)
    chosen = run.result["candidates"]
    assert len({one["recipe"]["weight_decay"] for one in chosen}) == 2
    assert [run.trace["pool"][i]["hash"] for i in run.trace["picks"]] == [c["hash"] for c in chosen]
    assert "selection=forward" in run.describe_settings()
    assert "population" not in run.describe_settings()


def test_other_frost_photos_make_another_run(tiny):
    Path("frost").mkdir()
    folders = set()
    for shade in (0, 255):
        Image.new("L", (200, 200), shade).save("frost/a.png")
        folders.add(
            nes.search(tiny, "mhe-sample", 1, shift=True, frost_dir="frost", **SMOKE).folder
        )
    assert len(folders) == 2


def test_a_run_saves_its_test_predictions(tiny):
    run = nes.search(tiny, "nes-rs", 2, pool_size=3, selection="stacked", **SMOKE)
    saved, images = run.predictions(), tiny.test.images
    np.testing.assert_allclose(saved["logits"], run.model.member_logits(images), atol=1e-5)
    np.testing.assert_allclose(saved["probabilities"], run.model.predict_proba(images), atol=1e-5)
    assert saved["labels"].tolist() == tiny.test.labels.tolist()
    assert saved["classes"].tolist() == list(tiny.classes)


@pytest.mark.parametrize("preset", ["quick", "study", "strong"])
@pytest.mark.parametrize(
    "given",
    [
        {"divisor": 4, "final_divisor": 4},
        {"method": "pcdarts", "max_parameters": 25_000},
        {"method": "deepens-fixed", "architecture": "wrn-block"},
        {"method": "head-pool", "pool_size": 2, "head_epochs": 1, "joint_epochs": 1},
    ],
    ids=lambda given: given.get("method", "drnas"),
)
def test_each_preset_runs_on_tiny_images(preset, given):
    source = torch.randint(256, (40, 3, 5, 3), dtype=torch.uint8), torch.arange(40) % 2
    short = {"preset": preset, "epochs": 1, "search_epochs": 2, "threads": 1}
    run = nes.search(source, M=2, **SMOKE | short | given)
    assert run.model.predict_proba(source[0]).shape == (40, 2)
    assert run.result["parameters"] <= given.get("max_parameters", np.inf)

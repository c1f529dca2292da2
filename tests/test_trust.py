"""Results by class, class weights, thresholds and suspect labels, in whole runs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix, recall_score
from torch import nn

import nes_nb as nes
from nes_nb.job.predict import predict_folder
from nes_nb.job.reselect import open_store
from nes_nb.job.suspects import out_of_fold
from nes_nb.seeds import seeded
from nes_nb.training.store import finished_candidates, validation_pool

pytestmark = pytest.mark.usefixtures("in_tmp")


def shades(count, seed, rare=0.06):
    """Images whose brightness tells a rare class from two common ones, but not for certain."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, count, p=[(1 - rare) / 2, (1 - rare) / 2, rare])
    levels = np.array([60, 140, 155])[labels] + rng.normal(0, 14, count)
    images = (levels[:, None, None] + rng.normal(0, 5, (count, 4, 4))).astype(np.uint8)
    return images, np.array(["$dark$", "light", "rare"])[labels]


def quick(source, **given):
    with seeded(0):
        backbone = nn.Conv2d(3, 4, 8, 8)
    options = {"backbone": backbone, "backbone_size": 16, "threads": 1, "figures": False}
    return nes.train(source, "linear lr=0.03 dropout=0", **options | given)


@pytest.fixture(scope="module")
def source():
    return {"train": shades(800, 0), "val": shades(3000, 1), "test": shades(2000, 2)}


def test_a_lost_class_is_named_first_and_each_remedy_works(source):
    run, (images, labels) = quick(source), source["test"]
    lines = repr(run).splitlines()
    assert lines[0].startswith("Warning: These classes have almost no recall: rare")
    assert "by_class=True" in lines[1] and "mathjax_ignore" in run.by_class()._repr_html_()
    predicted, counts = run.model.predict(images), np.zeros((3, 3))
    for true, taken, count in run.trace["confusion"]:
        counts[true, taken] = count
    np.testing.assert_allclose(counts, confusion_matrix(labels, predicted), atol=2)
    recalls = [one["recall"] for one in run.metrics["per_class"].values()]
    assert recalls == pytest.approx(recall_score(labels, predicted, average=None), abs=0.02)
    assert all(x["label"] != x["predicted"] for x in run.trace["mistakes"])
    assert run.figures("confusion", "mistakes").keys() == {"confusion", "mistakes"}

    sets = run.model.predict_sets(images, 0.9, by_class=True)
    covered = pd.Series([x in one for x, one in zip(labels, sets, strict=True)]).groupby(labels)
    assert covered.mean().tolist() == pytest.approx([0.9] * 3, abs=0.1)
    with pytest.warns(UserWarning, match="takes 99 held-out images.*in every set: rare"):
        assert all("rare" in one for one in run.model.predict_sets(images, 0.99, by_class=True))

    balanced = quick(source, class_weight="balanced")
    assert balanced.metrics["per_class"]["rare"]["recall"] > 0.5
    assert balanced.metrics["test"]["balanced_accuracy"] > run.metrics["test"]["balanced_accuracy"]
    store = open_store("runs/store")
    (one,) = (one for one in finished_candidates(store) if one.recipe.balanced)
    rows = store.data.val.take(store.data.selection_rows)
    probs = balanced.model.predict_proba(rows.images, calibrated=False)
    by_class = pd.Series(np.log(probs[np.arange(len(rows)), rows.labels])).groupby(
        rows.labels.numpy()
    )
    selected_by = validation_pool(store, [one], store.data.val).true_log_probs.mean()
    assert selected_by == pytest.approx(by_class.mean().mean(), abs=0.02)


def test_the_threshold_reaches_the_table_and_the_onnx_file(source):
    import onnx

    model, (images, labels) = nes.load(quick(source).folder, nn.Conv2d(3, 4, 8, 8)), source["test"]
    least, share = model.threshold_for(error=0.04)
    table = model.uncertainty(images)
    answered = table.confidence >= least
    assert 0.4 < share < 1 and answered.mean() == pytest.approx(share, abs=0.06)
    assert (table.prediction != labels)[answered].mean() <= 0.04
    Path("new").mkdir()
    for n, image in enumerate(images[:30]):
        Image.fromarray(image).save(f"new/{n:02}.png")
    written = pd.read_csv(predict_folder(model, "new", error=0.04).path)
    assert (written.answer == "yes").tolist() == answered[:30].tolist()
    facts = onnx.load(model.export_onnx("a.onnx", error=0.04)).metadata_props
    assert {x.key: json.loads(x.value) for x in facts}["answer_threshold"] == least
    with pytest.warns(UserWarning, match="cannot show an error of 0.001"):
        assert model.threshold_for(0.001) == (np.inf, 0)


def test_changed_labels_are_the_most_suspect(tiny):
    images, labels = shades(300, 3, rare=0)
    labels[:8] = np.where(labels[:8] == "light", "$dark$", "light")
    quick((images, labels), run_dir="here/run")
    Path("here").rename("moved")
    table = nes.Run("moved/run").suspect_labels(show=3)
    assert {*table.image[:8]} == {f"train[{n}]" for n in range(8)} and len(table) == 300
    assert (table.label != table.suggested)[:8].all()
    scratch = nes.search(tiny, "mhe-sample", 2, preset="smoke", epochs=1, figures=False)
    with pytest.raises(ValueError, match="Run nes.fit"):
        scratch.suspect_labels()


def patients(count, each, classes=3):
    """Noisy images of 8 px, with each one's class and patient."""
    who = np.arange(count).repeat(each)
    images = np.random.default_rng(0).integers(200, size=(len(who), 8, 8), dtype=np.uint8)
    return images + 20 * (who % classes).astype(np.uint8)[:, None, None], who % classes, who


def test_a_run_counts_groups_and_not_their_images():
    images, labels, who = patients(40, 12)
    given = {"preset": "smoke", "figures": False, "backbone": "torch.nn:ReLU", "M": 1}
    run = nes.search((images, labels), "mhe-sample", groups=who, class_weight="balanced", **given)
    sizes, held = run.result["dataset"], run.model.conformal
    assert sizes["independent_val"] == sizes["val"] // 12
    assert 1 <= held.worth * len(held.scores) <= sizes["independent_val"]
    assert f"only about {sizes['independent_val']} groups" in repr(run)
    with pytest.warns(UserWarning, match="whose groups count as"):
        run.model.threshold_for(0.1)
    found = run.predictions()
    losses = -np.log(found["probabilities"][np.arange(sizes["test"]), found["labels"]])
    expected = np.mean([losses[found["labels"] == label].mean() for label in range(3)])
    assert run.metrics["calibrated"]["balanced_nll"] == pytest.approx(expected, abs=1e-4)
    assert len(run.suspect_labels(show=0)) == sizes["train"] + sizes["val"] + sizes["test"]


def test_a_mislabelled_group_does_not_vouch_for_itself():
    rng, who = np.random.default_rng(0), np.arange(60).repeat(10)
    features = rng.normal(size=(60, 80))[who] + 0.1 * rng.normal(size=(600, 80))
    features[:, :20] += 2 * (who % 2)[:, None]
    labels = np.where(who < 2, 1 - who % 2, who % 2)
    by_image, by_group = (out_of_fold(features, labels, 2, *more) for more in ([], [who / 60]))
    assert by_group[np.arange(20), labels[:20]].max() < 0.5
    assert by_image[np.arange(20), labels[:20]].mean() > 0.5


def test_few_groups_give_every_split_each_class_and_a_blank_id_moves_nothing_else():
    images, labels, who = patients(12, 5)
    data = nes.load_data((images, labels), groups=who)
    assert [len(x.labels.unique()) for x in (data.train, data.val, data.test)] == [3, 3, 3]
    images, labels, who = patients(60, 5)
    whole = nes.load_data((images, labels), groups=who)
    blank = nes.load_data((images, labels), groups=np.where(np.arange(300) == 0, np.nan, who))
    assert len({*whole.test.image_names()} ^ {*blank.test.image_names()}) <= 6
    assert "1 images have no group, and were split one by one." in blank.notes


def test_records_with_an_unused_group_get_a_note():
    keys = ("image", "label", "patient_id")
    records = [dict(zip(keys, row, strict=True)) for row in zip(*patients(12, 5), strict=True)]
    assert "groups='patient_id'" in " ".join(nes.load_data(records).notes)
    assert "groups='patient_id'" not in " ".join(nes.load_data(records, groups="patient_id").notes)

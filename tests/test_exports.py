"""Datasets as tools and competitions export them. Each must give the dataset of plain folders."""

import io
import json
import os
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nes_nb as nes
from nes_nb.ensemble.model import save

pytestmark = pytest.mark.usefixtures("in_tmp")
CLASSES = ["id", "label", "red oak", "train"]  # awkward names for one-hot columns
COUNT = 24
LABELS = [CLASSES[n % 4] for n in range(COUNT)]
SIDES = ["train"] * 16 + ["val"] * 4 + ["test"] * 4
SMOKE = {"method": "mhe-sample", "M": 2, "preset": "smoke", "figures": False, "epochs": 1}


def put(path, number):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), 10 * number).save(path, "PNG")
    return str(path)


def contents(data):
    """Each image's number, with its label and split."""
    return {
        int(image[0, 0, 0]) // 10: (data.classes[label], split.name)
        for split in (data.train, data.val, data.test)
        for image, label in zip(split.images, split.labels, strict=True)
    }


def labels_of(source, **options):
    return [label for _, (label, _) in sorted(contents(nes.load_data(source, **options)).items())]


def one_hot(label):
    return [str(int(label == name)) for name in CLASSES]


@pytest.fixture(params=["plain", "semicolons and a title", "tabs and gaps"])
def write(request):
    """Writes rows as a table, in one of the ways in which people save them."""

    def write(path, rows):
        separator = {"plain": ",", "semicolons and a title": ";"}.get(request.param, "\t")
        lines = [separator.join(map(str, row)) for row in rows]
        if "title" in request.param:
            lines = ["Export of May", "", *lines]
        text = {",": "\n", ";": "\r\n", "\t": "\r\r"}[separator].join(lines)
        text = text.replace(".png", ".PNG") if "gaps" in request.param else text
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(text.encode("utf-8-sig" if separator == ";" else "utf-8"))
        return path

    return write


def test_one_hot_tables_in_the_folders_of_their_splits(write):
    for side in ("train", "val", "test"):
        numbers = [n for n in range(COUNT) if SIDES[n] == side]
        rows = [[Path(put(f"d/{side}/{n}.png", n)).name, *one_hot(LABELS[n])] for n in numbers]
        write(f"d/{side}/_classes.csv", [["filename", *CLASSES], *rows])
    Path("d/README.roboflow.txt").write_text("Exported on a Monday")
    tables = {side: f"d/{side}/_classes.csv" for side in ("train", "val", "test")}
    for source in ("d", tables):
        assert [*map(contents(nes.load_data(source)).get, range(COUNT))] == [*zip(LABELS, SIDES)]  # noqa: B905


def test_one_hot_floats_with_bare_ids_and_an_empty_class(write):
    rows = [[f"ISIC_{n}", *(f"{x}.0" for x in one_hot(LABELS[n])), "0.0"] for n in range(COUNT)]
    for n in range(COUNT):
        put(f"input/ISIC_{n}.png", n)
    assert labels_of(write("truth.csv", [["image", *CLASSES, "UNK"], *rows])) == LABELS


@pytest.mark.parametrize("header", [[], [["code", "diagnosis"]], [["id", "label"]]])
def test_numbered_ids_in_two_folders_beside_a_numbered_test_folder(header, write):
    for n in range(COUNT):
        put(f"d/images_part_{1 + n // 15}/{n}.png", n), put(f"d/test/{n}.png", 0)
    table = write("d/labels.csv", [*header, *([n, n % 4] for n in range(COUNT))])
    assert labels_of(table) == labels_of("d") == [str(n % 4) for n in range(COUNT)]


def test_a_competitions_folder_leaves_out_its_unlabelled_test_table(write):
    for n in range(COUNT):
        put(f"d/train_images/{n}.png", n), put(f"d/test_images/{n}.png", 0)
    write("d/trainLabels.csv", [["id", "label"], *enumerate(LABELS)])
    write("d/test.csv", [["id"], *([n] for n in range(COUNT))])
    write("d/sample_submission.csv", [["id", "label"], *([n, "id"] for n in range(COUNT))])
    assert labels_of("d") == LABELS
    assert any("Left out the test table" in note for note in nes.load_data("d").notes)


@pytest.mark.parametrize("start", ["", "/data/local-files/?d=", "https://example.org/bucket/"])
def test_percent_encoded_paths(start, write):
    files = [put(f"my trees/é {n}.png", n) for n in range(COUNT)]
    paths = [start + file.replace(" ", "%20").replace("é", "%C3%A9") for file in files]
    assert (
        labels_of(write("t.csv", [["image", "label"], *zip(paths, LABELS, strict=True)])) == LABELS
    )


def test_is_valid_and_groups(write):
    rows = [[put(f"{n}.png", n), LABELS[n], n >= 20, f"P{n // 2}"] for n in range(COUNT)]
    table = write("t.csv", [["fname", "labels", "is_valid", "Patient ID"], *rows])
    assert any("groups='Patient ID'" in note for note in nes.load_data(table).notes)
    found = contents(nes.load_data(table, groups="patient_id"))
    assert [n for n in sorted(found) if found[n][1] == "val"] == [20, 21, 22, 23]
    assert all(found[n][1] == found[n + 1][1] for n in range(0, COUNT, 2))


def test_lists_with_spaces_json_lines_workbooks_and_frames():
    files = [put(f"d/big trees/no  {n}.png".replace("  ", " "), n)[2:] for n in range(COUNT)]
    frame = pd.DataFrame({"file_name": files, "label": [float(n % 4) for n in range(COUNT)]})
    wanted = [str(n % 4) for n in range(COUNT)]
    for side in ("train", "val", "test"):
        lines = [f"{files[n]} {n % 4}\n" for n in range(COUNT) if SIDES[n] == side]
        Path(f"d/{side}.txt").write_text("".join(lines))
    assert [*map(contents(nes.load_data("d")).get, range(COUNT))] == [*zip(wanted, SIDES)]  # noqa: B905
    frame.to_json("d/metadata.jsonl", orient="records", lines=True)
    with pd.ExcelWriter("d/t.xlsx") as book:
        pd.DataFrame({"About": ["Trees"]}).to_excel(book, sheet_name="Notes")
        frame.to_excel(book, sheet_name="Images", startrow=2, startcol=1)
    os.chdir("d")
    in_memory = frame.assign(file_name=[Image.open(file).copy() for file in files])
    for source in ("metadata.jsonl", "t.xlsx", frame, frame.set_index("file_name"), in_memory):
        assert labels_of(source) == wanted


def test_anything_with_a_length_and_items():
    class Hub:
        features = {"fine": type("ClassLabel", (), {"names": CLASSES})}

        def __init__(self, numbers):
            self.numbers = numbers

        def __len__(self):
            return len(self.numbers)

        def __getitem__(self, row):
            n = self.numbers[row]
            return {"photo": Image.new("L", (4, 4), 10 * n), "fine": n % 4, "shoot": n // 2}

    source = {"train": Hub(range(20)), "validation": Hub(range(20, COUNT))}
    with pytest.raises(ValueError, match="set label_column"):
        nes.load_data(source)
    found = contents(nes.load_data(source, label_column="fine", groups="shoot"))
    assert [found[n][0] for n in range(COUNT)] == LABELS
    assert all(found[n][1] == found[n + 1][1] for n in range(0, COUNT, 2))
    assert labels_of([(Image.new("L", (4, 4), 10 * n), x) for n, x in enumerate(LABELS)]) == LABELS


def test_the_advice_of_each_message_gives_the_right_dataset(write):
    def refusal(source, **options):
        with pytest.raises(ValueError) as caught:
            nes.load_data(source, **options)
        return str(caught.value)

    files = [put(f"a/{n}.png", n) for n in range(COUNT)]
    rows = [[file, "left", label] for file, label in zip(files, LABELS, strict=True)]
    write("t.csv", [["file", "site", "dx"], *rows])
    assert "Set label_column to the name of one, or to its position from 0" in refusal("t.csv")
    assert labels_of("t.csv", label_column="dx") == labels_of("t.csv", label_column=2) == LABELS
    assert "Did you mean 'site'" in refusal("t.csv", label_column="sites")
    assert "column 2" in refusal(write("t.csv", rows))
    assert labels_of("t.csv", label_column="column 2") == LABELS

    rows = [[file, *one_hot(LABELS[n]), n % 2] for n, file in enumerate(files)]
    write("t.csv", [["file", "a", "b", "c", "d", "blurred"], *rows])
    assert "label_column to a list of the one-hot columns" in refusal("t.csv")
    assert labels_of("t.csv", label_column=[*"abcd"]) == [*"abcd"] * 6

    rows = [[file, file, label] for file, label in zip(files, LABELS, strict=True)]
    assert "name exactly one of them 'path'" in refusal(
        write("t.csv", [["a", "b", "label"], *rows])
    )
    assert labels_of(write("t.csv", [["path", "b", "label"], *rows])) == LABELS

    write("u.csv", [["path", "label"], *([file, "x"] for file in files)])
    assert "Pass the one that has the labels" in refusal(".")

    hot = np.eye(4)[np.arange(COUNT) % 4]
    assert "labels.argmax(1)" in refusal((files, hot))
    assert labels_of((files, hot.argmax(1))) == [*"0123"] * 6
    for several in (hot + hot[::-1], [[0, 1], [2]] * 12):
        assert "Several labels for one image are not supported" in refusal((files, several))


def test_nested_classes_are_pointed_out_and_the_advice_works():
    for n in range(COUNT):
        put(f"d/{'plants/' if n % 4 > 1 else 'words/' if n % 4 else ''}{LABELS[n]}/{n}.png", n)
    (note,) = (note for note in nes.load_data("d").notes if "merged" in note)
    assert labels_of("d", class_depth=int(re.search(r"class_depth=(\d)", note)[1])) == LABELS


def test_a_pattern_keeps_a_folders_images_together():
    for n in range(COUNT):
        put(f"d/{'ab'[n // 12]}/shoot {n // 2}/{n}.png", n)
    for pattern in (".*/", r"shoot (\d+)"):
        found = contents(nes.load_data("d", groups=pattern))
        assert all(found[n][1] == found[n + 1][1] for n in range(0, COUNT, 2))
    with pytest.raises(ValueError, match="is not found in a/shoot 0/0.png"):
        nes.load_data("d", groups="patient")


def test_hidden_classes_parts_and_stray_links_are_named():
    for n in range(COUNT):
        put(f"d/{['a', 'b', '.NET', 'batch_2'][n % 4]}/{n}.png", n)
    for name, target in {"up": "..", "across": "../b", "self": "."}.items():
        Path("d/a", name).symlink_to(target)
    data = nes.load_data("d")
    assert sorted(contents(data)) == [n for n in range(COUNT) if n % 4 != 2]
    for text in ("hide them: .NET", "a/across, a/self, a/up", "splits or parts: batch_2"):
        assert text in " ".join(data.notes)
    Path("d/a", *["x"] * 101).mkdir(parents=True)
    with pytest.raises(ValueError, match="more than 100 folders deep"):
        nes.load_data("d")


@pytest.mark.parametrize("bits", [10, 12])
def test_few_bits_keep_their_detail_in_training_and_prediction(bits):
    values = np.random.default_rng(0).integers(2 ** (bits - 2), size=(150, 6, 6), dtype=np.uint16)
    values[1] *= 4  # the only bright file, which a sample of every second one misses
    for n, image in enumerate(values):
        Path(f"d/{n // 75}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"d/{n // 75}/{n:03}.tif")
    data = nes.load_data("d")
    first = values[int(data.test.image_names()[0][2:5])]
    assert data.test.images[0, 0].tolist() == np.rint(first / (2**bits - 1) * 255).tolist()
    model = nes.load(nes.search(data, **SMOKE).folder)
    files = [f"d/{name}" for name in data.test.image_names()]
    np.testing.assert_array_equal(model.predict_proba(files), model.predict_proba(data.test.images))
    with pytest.warns(UserWarning, match=f"exceeds the {bits} bits"):
        model.predict(Image.fromarray(values[1] * 2))


def test_prediction_takes_uploads_folders_and_the_labels_that_search_took():
    files, labels = (
        [put(f"d/{n % 3 + 1}/{n:02}.png", n) for n in range(COUNT)],
        np.arange(COUNT) % 3 + 1,
    )
    model = nes.search((files, labels), **SMOKE).model
    wanted, content = model.predict_proba(files[0]), Path(files[0]).read_bytes()
    used = io.BytesIO(content)
    used.read()
    for upload in (content, used, [io.BytesIO(content)], [bytearray(content)]):
        np.testing.assert_array_equal(model.predict_proba(upload), wanted)
    table = model.uncertainty("d")
    assert table.loc["1/00.png", "confidence"] == pytest.approx(wanted.max(), abs=1e-5)
    by_name = model.evaluate(files, [*map(str, labels)])["plain"]
    assert model.evaluate(files, labels)["plain"] == by_name
    assert model.evaluate("d")["plain"] == pytest.approx(by_name, abs=1e-5)
    with pytest.raises(ValueError, match="could be one grey image with transparency"):
        model.predict(np.zeros((9, 7, 2), np.uint8))
    with pytest.warns(UserWarning, match="is taken as 3 grey images"):
        assert len(model.predict(np.zeros((3, 9, 7), np.uint8))) == 3


def test_a_folder_that_became_a_number_is_found_and_never_mistaken():
    for n in range(COUNT):
        put(f"007/{LABELS[n]}/{n}.png", n)
    assert labels_of(7) == LABELS
    Path("7").mkdir()
    with pytest.raises(ValueError, match="could be 007 or 7.* -r "):
        nes.search(7, **SMOKE)


def test_damaged_runs_are_mended_and_edited_models_are_named(tiny, outcome, monkeypatch):
    run, other = (nes.search(tiny, **SMOKE, seed=seed, run_dir=f"runs/{seed}") for seed in (0, 1))
    before = outcome(run.folder)
    monkeypatch.setattr("torch.Tensor.backward", lambda *_, **__: pytest.fail("It trained."))
    for name in ("model.safetensors", "model.json", "result.json", "trace.json"):
        (run.folder / name).write_bytes((run.folder / name).read_bytes()[:200])
        with pytest.warns(UserWarning, match=f"{name}.*written again"):
            nes.search(tiny, **SMOKE, run_dir=run.folder)
        assert outcome(run.folder) == before
    described = json.loads((other.folder / "model.json").read_text())
    (other.folder / "model.json").write_text(json.dumps(described | {"temperature": 3.0}))
    with pytest.warns(UserWarning, match="model.json was changed"):
        assert nes.load(other.folder).temperature == 3
    model = nes.load(run.folder)
    next(model.parameters()).data += 1
    save(model, "twin")
    with warnings.catch_warnings(action="error"):
        nes.load("twin")
    Path("twin/model.safetensors").replace(run.folder / "model.safetensors")
    with pytest.warns(UserWarning, match="not the one that model.json was saved with"):
        nes.load(run.folder)


@pytest.mark.parametrize(
    "given",
    [{name: 10**9} for name in ("epochs", "cells", "channels", "ece_bins", "batch_size", "workers")]
    + [{"backbone": "wrn-1000000-2"}, {"backbone": "conv-99999999"}, {"run_dir": "caf\udce9"}],
)
def test_absurd_settings_are_refused_at_once(given, tiny):
    with pytest.raises(ValueError, match="less than or equal|too large|not UTF-8"):
        nes.search(tiny, **SMOKE | given)


@pytest.mark.parametrize("name", ["train.csv", "labels.csv"])
def test_numbered_files_are_found_in_the_folder_of_their_own_split(name):
    numbers = [n if n < 16 else n % 4 for n in range(COUNT)]
    for n, number in enumerate(numbers):
        put(f"d/{SIDES[n]}/{number}.png", n)
    frame = pd.DataFrame({"file": [f"{n}.png" for n in numbers], "label": LABELS, "split": SIDES})
    frame.to_csv(f"d/{name}", index=False)
    in_paths = frame.assign(file="d/" + frame.split + "/" + frame.file)
    os.chdir("d")
    for source in (name, in_paths.assign(file=in_paths.file.str[2:]).drop(columns="split")):
        assert [*map(contents(nes.load_data(source)).get, range(COUNT))] == [*zip(LABELS, SIDES)]  # noqa: B905


@pytest.mark.parametrize("label", ["y", "label", "target"])
def test_two_opposite_columns_do_not_replace_the_labels(label):
    files, odd = [put(f"{n}.png", n) for n in range(COUNT)], np.arange(COUNT) % 2
    frame = pd.DataFrame({"file": files, label: LABELS, "male": odd, "female": 1 - odd})
    assert labels_of(frame) == LABELS
    assert labels_of(frame.drop(columns=label).rename(columns={"male": label})) == [*"01"] * 12
    with pytest.raises(ValueError, match="If male, female are one-hot.*Set label_column"):
        nes.load_data(frame.rename(columns={label: "diagnosis"}))


def test_held_out_tables_take_their_labels_from_the_training_tables_columns():
    for n in range(COUNT):
        put(f"d/{SIDES[n]}_images/{n}.png", n), put("d/train_tfrecords/1.tfrec", 0)
    rows = "".join(f"{n},{','.join(one_hot(LABELS[n]))}\n" for n in range(16))
    Path("d/train.csv").write_text(f"code,a,b,c,d\n{rows}")
    Path("d/val.csv").write_text("code,b\n17,1\n")
    Path("d/test.csv").write_text("code,site\n20,0\n21,1\n")
    found = contents(nes.load_data("d"))
    assert found[17] == ("b", "val") and max(found) == 17
    Path("d/test.csv").write_text("code,a\n1,1\n")
    with pytest.raises(ValueError, match="another split has under another label"):
        nes.load_data("d")


def test_unlabelled_items_are_never_a_class():
    class Items(list):
        classes = ["a", "b"]

    images = [Image.new("L", (4, 4), 10 * n) for n in range(COUNT)]
    train = Items((image, n % 2) for n, image in enumerate(images[:20]))
    data = nes.load_data({"train": train, "test": Items((image, -1) for image in images[20:])})
    assert data.classes == ["a", "b"] and "Left out the test split" in data.notes[0]
    with pytest.raises(ValueError, match="its label is -1"):
        nes.load_data(Items([*train, (images[21], -1)]))


def test_a_model_scores_only_the_held_out_rows_of_a_table():
    files = [put(f"{n}.png", n) for n in range(COUNT)]
    frame = pd.DataFrame({"file": files, "label": LABELS, "split": SIDES})
    run = nes.search(frame, **SMOKE)
    with pytest.warns(UserWarning, match="only test is used"):
        assert run.model.evaluate(frame)["per_class"] == run.metrics["per_class"]
    assert run.model.evaluate(frame[20:])["per_class"] == run.metrics["per_class"]

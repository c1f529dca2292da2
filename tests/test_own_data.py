"""A user's untidy table, through the data notebook and a search."""

from pathlib import Path

import pytest
from PIL import Image
from test_notebooks import SMOKE, shown

import nes_nb as nes

pytestmark = pytest.mark.usefixtures("in_tmp")


@pytest.fixture
def table(in_tmp):
    """24 good images in two classes, a damaged one, and a test image that is also in train."""
    Path("images").mkdir()
    lines = ["Shades of grey", "", "File;Class;Split"]
    for i in range(24):
        Image.new("L", (12, 12), 10 * (i % 23)).save(f"images/{i}.png")
        split = "train" if i < 16 else "valid" if i < 20 else "test"
        lines.append(f"images\\{i}.png;{'<b>007' if i % 2 else '猫'};{split}")
    Path("images/cut.png").write_bytes(Path("images/1.png").read_bytes()[:45])
    Path("labels.csv").write_text("\n".join([*lines, "images\\cut.png;猫;train"]), "utf-16")
    return "labels.csv"


def test_the_data_notebook_reports_what_needs_attention(table):
    text, figures, _ = shown("01_data", dataset=table, skip_unreadable=True, cache_dir="cache")
    assert "Skipped 1 of 25" in text and "images/23.png = images/0.png" in text
    assert "<td>images/cut.png</td>" in text and "&lt;b&gt;007" in text and "<b>007" not in text
    assert figures == 2 and list(Path("cache").glob("*/12x12-*.safetensors"))


def test_a_search_stops_at_unreadable_files_unless_told_to_skip_them(table):
    with pytest.raises(ValueError, match="M is 101"):  # before the files are looked at
        nes.search(table, M=101, **SMOKE)
    with pytest.raises(ValueError, match="cut.png.*skip_unreadable"):
        nes.search(table, **SMOKE)
    options = {"skip_unreadable": True, "cache_dir": "cache", "figures": False, **SMOKE}
    run = nes.search(table, "mhe-sample", M=2, **options)
    assert run.model.classes == ["<b>007", "猫"]
    assert "Skipped 1 of 25" in (run.folder / "result.json").read_text("utf-8")


def test_a_table_of_one_class_is_refused_before_decoding(table):
    Path("one.csv").write_text("images/0.png,cat\nimages/cut.png,cat\n")
    with pytest.raises(ValueError, match=r"\['cat'\].*at least two"):
        nes.load_data("one.csv")

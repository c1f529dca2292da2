"""The guide's example runs, its links lead somewhere, and the site lists every page."""

import json
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import yaml

import nes_nb as nes

ROOT = Path(__file__).parents[1]
PAGES = [
    path
    for pattern in ("nbs/**/*.ipynb", "nbs/guide/*.md")
    for path in sorted(ROOT.glob(pattern))
    if ".ipynb_checkpoints" not in path.parts
]


def prose(path):
    if path.suffix == ".md":
        return path.read_text("utf-8")
    return "\n".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "markdown")


def test_every_link_to_a_file_leads_to_one():
    links = [
        (page, target)
        for page in [ROOT / "README.md", *PAGES]
        for target in re.findall(r"\]\((?!https?:)([\w./-]+\.\w+)", prose(page))
    ]
    assert links and [link for link in links if not (link[0].parent / link[1]).exists()] == []


def test_the_sidebar_lists_every_page():
    sidebar = yaml.dump(yaml.safe_load((ROOT / "_quarto.yml").read_text())["website"]["sidebar"])
    listed = re.findall(r"- (nbs/[\w/]+\.\w+)", sidebar)
    assert sorted(listed) == sorted(page.relative_to(ROOT).as_posix() for page in PAGES)


def test_the_guide_lists_every_method():
    assert set(nes.METHODS) <= set(re.findall(r"`([\w-]+)`", prose(ROOT / "nbs/guide/methods.md")))


def parameters_of_the_main_job():
    """Each `-p name value ...` in the guide's rows that lead from an algorithm to 05_search."""
    rows = [row for row in prose(ROOT / "nbs/guide/papers.md").splitlines() if "](../api/" in row]
    return re.findall(r"`(-p [^`]+)`", "\n".join(rows))


class Began(BaseException):
    """Ends a run at its first line of history."""


@pytest.mark.filterwarnings("error:.* ignores ")
@pytest.mark.parametrize("written", parameters_of_the_main_job())
def test_the_parameters_for_each_algorithm_are_accepted_and_used(written, tmp_path):
    def stop(line):
        raise Began

    given = {name: yaml.safe_load(value) for name, value in re.findall(r"-p (\S+) (\S+)", written)}
    with pytest.raises(Began):
        nes.search(**given, train_size=200, workers=1, callbacks=[stop], run_dir=tmp_path / "run")


@pytest.mark.parametrize(("name", "shown"), [("07_compare", False), ("api/study/runner", True)])
def test_the_site_folds_the_code_of_results_but_not_of_a_module(name, shown):
    source = (ROOT / f"nbs/{name}.ipynb").read_bytes()
    page = subprocess.check_output([sys.executable, ROOT / "scripts/site_filter.py"], input=source)
    code = [cell["source"] for cell in json.loads(page)["cells"] if cell["cell_type"] == "code"]
    assert any(lines[0] != "#| code-fold: true\n" for lines in code) == shown

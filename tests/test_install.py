"""The package works away from the checkout, installed from a wheel or from a git URL."""

import os
import shutil
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest
from PIL import Image

import nes_nb as nes

ROOT = Path(__file__).parents[1]
PROGRAM = """
import sys
for name in ("nbdev", "fastcore", "IPython", "papermill"):
    sys.modules[name] = None  # importing one now fails
import nes_nb as nes
run = nes.search(M=2, preset="smoke", image_size=8, cells=1, run_dir="a", figures=FIGURES)
print(nes.__file__, nes.load("a").predict_proba(nes.load_data().test.images[:3]).shape)
"""
FIT = """
import nes_nb as nes, sys
run = nes.fit(sys.argv[1], "10m", backbone=sys.argv[2], backbone_size=16, epochs=1, figures=False)
print(nes.__file__, nes.load(run.folder).predict_proba([sys.argv[1] + "/0/0.jpg"]).shape)
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_package_searches_and_predicts(route, tmp_path, tiny, hub_folder):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT / "nes_nb", source / "nes_nb", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in [
        "setup.py",
        "settings.ini",
        "pyproject.toml",
        "MANIFEST.in",
        "README.md",
        "LICENSE",
    ]:
        shutil.copy(ROOT / name, source)
    if route == "wheel":  # built from the sdist
        call(sys.executable, "-m", "build", "--no-isolation", source)
        (target,) = source.glob("dist/*.whl")
    else:
        shutil.copy(ROOT / ".gitignore", source)
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
            call("git", *step, cwd=source)
        target = f"git+{source.as_uri()}"
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, target)
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    program = PROGRAM.replace("FIGURES", str(route == "wheel"))
    printed = call(sys.executable, "-c", program, **elsewhere)
    assert printed.strip() == f"{site / 'nes_nb/__init__.py'} (3, 10)"
    assert list(site.glob("nes_nb/assets/*LICENSE*"))
    if route == "wheel":
        for number in range(40):
            (folder := tmp_path / f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(tiny.train.images[number, 0].numpy()).save(folder / f"{number}.jpg")
        printed = call(sys.executable, "-c", FIT, "photos", hub_folder(), **elsewhere)
        assert printed.strip() == f"{site / 'nes_nb/__init__.py'} (1, 2)"


def test_the_package_and_its_metadata_have_one_version():
    metadata = ConfigParser()
    metadata.read(ROOT / "settings.ini")
    assert nes.__version__ == metadata["DEFAULT"]["version"]

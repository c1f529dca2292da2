"""Record a release's interface and some of its stored work, for tests/test_release.py.

Usage: python scripts/pin_release.py COMMIT. It runs that commit's package, and writes
tests/data/releases/<version>.json and <version>.tar.xz.
"""

import contextlib
import importlib
import inspect
import io
import json
import pkgutil
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image
from pydantic import BaseModel

ROOT = Path(__file__).resolve().parent.parent
SMALL = {"data": "images.npz", "M": 2, "channels": 8, "cells": 1, "threads": 1}
STEM = SMALL | {"backbone": "stem"}
FINISHED = {
    "default folder": SMALL,
    "pool": STEM | {"method": "nes-rs", "preset": "study", "pool_size": 3, "run_dir": "runs/pool"},
    "features": STEM | {"method": "head-pool", "preset": "strong", "pool_size": 2},
    "darts": SMALL | {"method": "deepens-sample", "space": "darts", "channels": 2, "cells": 3},
    "time limit": STEM | {"method": "mhe-sample", "time_limit": "10m", "run_dir": "runs/timed"},
    "own backbone": SMALL | {"data": "photos", "method": "pcdarts", "backbone": "torch.nn:ReLU"},
}
STOPPED = {  # each with the number of checkpoints after which it is interrupted
    "search": (STEM | {"seed": 1}, 5),
    "training": (
        STEM | {"method": "mhe-sample", "preset": "strong", "seed": 2, "run_dir": "runs/half"},
        6,
    ),
}


def arguments(function: Any) -> list[str] | None:
    """Each argument as its kind, its name and any default. Only plain defaults are spelt out."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    found = []
    for one in parameters:
        plain = isinstance(one.default, bool | int | float | str | None)
        default = "" if one.default is one.empty else f"={one.default!r}" if plain else "=..."
        found.append(f"{one.kind.name} {one.name}{default}")
    return found


def interface(package: Any) -> dict[str, list[str] | None]:
    """Every exported name and every public member of a class, with its arguments if it has any."""
    found = {}
    inner = [info.name for info in pkgutil.walk_packages(package.__path__, "nes_nb.")]
    for module in map(importlib.import_module, ["nes_nb", *inner]):
        for name in getattr(module, "__all__", []):
            value, key = getattr(module, name), f"{module.__name__}:{name}"
            ours = inspect.isfunction(value) or inspect.isclass(value)
            found[key] = arguments(value) if ours else None
            for base in value.__mro__ if inspect.isclass(value) else ():
                own = vars(base) if base.__module__.startswith("nes_nb") else ()
                for member in own:
                    if not member.startswith("_") and not hasattr(BaseModel, member):
                        item = getattr(value, member)
                        called = inspect.isroutine(item) and callable(item)
                        found[f"{key}.{member}"] = arguments(item) if called else None
    return found


def notebook_parameters(folder: Path) -> dict[str, list[str]]:
    return {
        path.stem: re.findall(r"^(\w+) =", "".join(cell["source"]), re.M)
        for path in sorted(folder.glob("[0-9]*.ipynb"))
        for cell in json.loads(path.read_text("utf-8"))["cells"]
        if "parameters" in cell["metadata"].get("tags", [])
    }


def presets() -> dict[str, str]:
    """The hash of the settings that each preset gives, by method, preset, space and backbone."""
    from nes_nb.presets import PRESETS
    from nes_nb.searchers.methods import METHODS, settings_for

    calls = [{"name": name} for name in METHODS if name != "deepens-fixed"]
    calls += [{"name": "nes-re", "space": space} for space in ("darts", "nb201")]
    calls += [{"name": "drnas", "backbone": "a:b", "finetune": tune} for tune in (False, True)]
    calls = [call | {"preset": name} for name in PRESETS if name.isalpha() for call in calls]
    return {json.dumps(call): settings_for(**call).digest() for call in calls}


def write_images(nes: Any) -> np.ndarray:
    split = nes.load_data(image_size=8).train
    split = split.take(split.labels < 3).take(slice(120))
    images, labels = split.images[:, 0].numpy(), split.labels.numpy()
    np.savez("images.npz", images=images, labels=labels)
    for number, (image, label) in enumerate(zip(images[:60], labels, strict=False)):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{label}/{number}.png")
    return images[:4]


def interrupt(nes: Any, call: dict[str, Any], checkpoints: int) -> None:
    import torch

    saves = iter([torch.save] * checkpoints)

    def save(*arguments: Any) -> None:
        next(saves, mock.Mock(side_effect=KeyboardInterrupt))(*arguments)

    with mock.patch("torch.save", save), contextlib.suppress(KeyboardInterrupt):
        nes.search(**call, workers=1)


def stored_work(nes: Any) -> dict[str, Any]:
    """Fill the working folder with runs, and return what they should give."""
    images, found = write_images(nes), {"finished": {}, "stopped": {}}
    for name, call in FINISHED.items():
        run = nes.search(**call, workers=1, figures=False)
        probs = run.model.predict_proba(images).tolist()
        found["finished"][name] = {"call": call, "folder": str(run.folder), "probabilities": probs}
    for name, (call, checkpoints) in STOPPED.items():
        whole = nes.search(**call | {"run_dir": "unbroken/run"}, workers=1, figures=False)
        history = whole.trace.get("search") or whole.trace["training"][0]
        found["stopped"][name] = {"call": call, "losses": [line["loss"] for line in history]}
        shutil.rmtree("unbroken")
        interrupt(nes, call, checkpoints)
    return found


def main() -> None:
    command = ["git", "archive", sys.argv[1], "nes_nb", "nbs"]
    source = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    folder = ROOT / "tests/data/releases"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as work:
        with tarfile.open(fileobj=io.BytesIO(source)) as archive:
            archive.extractall(code, filter="data")
        sys.path.insert(0, code)
        nes = importlib.import_module("nes_nb")
        record = {"commit": sys.argv[1], "names": interface(nes), "presets": presets()}
        record["notebooks"] = notebook_parameters(Path(code, "nbs"))
        with contextlib.chdir(work):
            record |= stored_work(nes)
        shutil.make_archive(str(folder / nes.__version__), "xztar", work)
    (folder / f"{nes.__version__}.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()

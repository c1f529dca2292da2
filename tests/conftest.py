"""Fixtures for the exported and the hand-written tests."""

import gc
import hashlib
import json
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch

from nes_nb.data.load import load_data
from nes_nb.data.splits import Data
from nes_nb.presets import resolve
from nes_nb.registry import METHODS, REGISTERED
from nes_nb.searchers.context import Context
from nes_nb.searchers.oneshot import plan_search
from nes_nb.seeds import seeded
from nes_nb.space.ops import OPERATIONS
from nes_nb.training.store import Store
from nes_nb.training.workers import Workers

matplotlib.use("agg")
gc.set_threshold(50_000)  # each full collection walks all of PyTorch's objects
torch.set_num_threads(1)  # the tests' networks are too small to gain from more


@pytest.fixture(scope="session")
def tiny() -> Data:
    """A little of Fashion-MNIST at 12 px: 64 images to train, 60 to validate and 50 to test."""
    data = load_data(train_size=64, image_size=12)
    val, test = data.val.take(slice(60)), data.test.take(slice(50))
    return Data("tiny", data.classes, data.train, val, test)


@pytest.fixture(scope="session")
def tiny_file(tiny, tmp_path_factory):
    """The path of 64 images of 8 px in three classes, for a notebook's `dataset`."""
    path = tmp_path_factory.mktemp("data") / "images.npz"
    np.savez(path, images=tiny.train.images[..., 2:10, 2:10], labels=tiny.train.labels % 3)
    return str(path)


@pytest.fixture(scope="session")
def hub_folder(tmp_path_factory):
    """Folders with tiny random models of transformers, by the name of their family."""
    tokens = {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 2, "patch_size": 4}
    tokens |= {"intermediate_size": 32, "image_size": 16, "initializer_range": 0.2}
    maps = {"hidden_sizes": [4, 8, 12, 16], "depths": [1] * 4, "embedding_size": 4}
    root = tmp_path_factory.mktemp("hub")

    def folder(family="dinov2"):
        import transformers

        if not (root / family).exists():
            sizes = maps if family in ("resnet", "convnext") else tokens
            with seeded(family):
                config = transformers.AutoConfig.for_model(family, **sizes)
                transformers.AutoModel.from_config(config).save_pretrained(root / family)
        return root / family

    return folder


@pytest.fixture
def own_tables():
    """Forget what a test registers."""
    before = [(table, dict(table)) for table in (REGISTERED, OPERATIONS)], [*METHODS]
    yield
    for table, entries in before[0]:
        table.clear()
        table.update(entries)
    METHODS[:] = before[1]


@pytest.fixture
def make_context(tiny, tmp_path):
    """Contexts for pool methods at the smoke preset, all on one store."""

    def make(kind=Context, **given):
        settings = resolve("nes-rs", "smoke", **given)
        return kind(settings, Workers(Store(tmp_path / "store", tiny, "cpu")))

    return make


@pytest.fixture
def make_searcher(tiny):
    """One-shot searchers at the smoke preset."""

    def make(kind, data=tiny, preset="smoke", device="cpu", **given):
        search = plan_search(resolve(kind.__name__.lower(), preset, **given), data)
        return kind(search, data, torch.device(device))

    return make


@pytest.fixture
def in_tmp(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_notebook(capsys, monkeypatch):
    """Run a numbered notebook's code in this process, which spares a kernel's start.

    Returns what it printed, and the number of figures that it drew."""
    import nbformat  # here, since make gpu-check must run without Jupyter

    def run(name, **parameters):
        plt.close("all")
        monkeypatch.syspath_prepend(Path.cwd())
        namespace, figures = {"__name__": "__main__", "In": []}, 0
        for cell in nbformat.read(Path(__file__).parents[1] / f"nbs/{name}.ipynb", 4).cells:
            if cell.cell_type == "code":
                namespace["In"].append(cell.source)
                exec(cell.source, namespace)
                namespace |= parameters if "parameters" in cell.metadata.get("tags", []) else {}
                figures += len(plt.get_fignums())
                plt.close("all")
        return capsys.readouterr().out, figures

    return run


@pytest.fixture
def outcome():
    """All that two equal runs have in common: everything but how long they took."""

    def timeless(value):
        if isinstance(value, dict):
            return {key: timeless(item) for key, item in value.items() if "seconds" not in key}
        return [*map(timeless, value)] if isinstance(value, list) else value

    def read(folder):
        records = {path.name: json.loads(path.read_text()) for path in Path(folder).glob("*.json")}
        weights = hashlib.sha256(Path(folder, "model.safetensors").read_bytes()).hexdigest()
        return timeless(records), weights

    return read


@pytest.fixture(scope="session", autouse=True)
def privacy(tmp_path_factory):
    """Keep decoded images out of the user's home, and ONNX Runtime from reporting its use."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NES_NB_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        yield

"""Compare five searched heads on a frozen ResNet-18 with one head and with a linear probe.

Usage: python scripts/backbone_results.py FOLDER

FOLDER holds the images. Writes nbs/results/backbones.csv, and prints the guide's table. Work that
is in runs/ already, such as the guide's papermill run, is reused.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nes_nb as nes
from nes_nb.ensemble.calibration import apply_temperature, fit_temperature
from nes_nb.settings import Pretrained
from nes_nb.training.store import Store

OPTIONS = {"backbone": "timm/resnet18.a1_in1k", "label_smoothing": 0.1}
TABLE = Path(__file__).resolve().parent.parent / "nbs/results/backbones.csv"


def row(name: str, metrics: dict, seconds: float) -> dict[str, object]:
    return {
        "model": name,
        "val_error": metrics["val"]["error"],
        "error": metrics["test"]["error"],
        "nll": metrics["test"]["nll"],
        "ece": metrics["test"]["ece"],
        "calibrated_nll": metrics["calibrated"]["nll"],
        "calibrated_ece": metrics["calibrated"]["ece"],
        "seconds": round(seconds),
    }


def linear_probe(store: Store, backbone: Pretrained) -> dict[str, object]:
    """Logistic regression on the pooled features, tuned and calibrated on the selection rows."""
    data, cache, start = store.data, store.cache(backbone), time.perf_counter()
    train, val, test = (
        cache.table(split).mean((1, 2), dtype=np.float32)
        for split in (data.train, data.val, data.test)
    )
    rows, fitted = data.selection_rows, []
    for c in (0.003, 0.01, 0.03, 0.1):
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=c, max_iter=1000))
        probe.fit(train, data.train.labels)
        fitted.append([torch.tensor(probe.decision_function(x)) for x in (val, test)])
    labels = data.val.labels[rows]
    on_val, on_test = min(fitted, key=lambda pair: nes.evaluate(pair[0][rows], labels)["nll"])
    calibrated = apply_temperature(on_test, fit_temperature(on_val[rows], labels))
    metrics = {
        "val": nes.evaluate(on_val, data.val.labels),
        "test": nes.evaluate(on_test, data.test.labels),
        "calibrated": nes.evaluate(calibrated, data.test.labels),
    }
    return row("linear probe", metrics, time.perf_counter() - start)


def main(folder: str) -> None:
    data = nes.load_data(folder)
    five = nes.search(data, M=5, **OPTIONS)
    one = nes.train(data, five.architectures[0], **OPTIONS)
    store = Store(five.folder.parent / "store", data)
    rows = [linear_probe(store, Pretrained(**five.settings["pretrained"]))]
    for name, run in [("one head", one), ("five heads", five)]:
        seconds = run.result["seconds"]
        rows.append(row(name, run.metrics, seconds["search"] + seconds["train"]))
    table = pd.DataFrame(rows).round(4)
    table.to_csv(TABLE, index=False)
    print(table.to_string(index=False))
    print(f"Features: {five.result['seconds']['features']:.0f} s on {five.result['hardware']}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])

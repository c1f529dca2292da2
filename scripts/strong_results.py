"""Make nbs/results/strong.csv: the strong-0.1 preset with and without search, and its parts.

The first two runs use all of Fashion-MNIST. The others leave out or swap one part of the recipe
each, on a smaller problem, and report validation data only.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import nes_nb as nes

SMALL: dict[str, Any] = {"train_size": 4000, "backbone": "wrn-10-1", "channels": 16}
WIDE: dict[str, Any] = {"backbone": "wrn-10-2", "channels": 32}
PARTS: dict[str, dict[str, Any]] = {
    "strong": {},
    "sgd": {"optimizer": "sgd"},
    "no averaging": {"average": 0},
    "no augmentation": {"augment": "none"},
    "erase": {"augment": "erase"},
    "full width": WIDE,
    "full width, no augmentation": WIDE | {"augment": "none"},
}


def row(name: str, dataset: str, method: str, splits: list[str], **options: Any) -> dict[str, Any]:
    run = nes.search(dataset, method, preset="strong-0.1", threads=1, figures=False, **options)
    metrics = {f"{s}_{k}": run.metrics[s][k] for s in splits for k in ("nll", "error", "ece")}
    cost = {"parameters": run.result["parameters"], "seconds": sum(run.result["seconds"].values())}
    return {"run": name, "dataset": dataset, "method": method} | cost | metrics


def main() -> None:
    rows = [
        row("strong", "fashion-mnist", method, ["val", "test", "calibrated"])
        for method in ("head-pool", "mhe-sample")
    ]
    for name, change in PARTS.items():
        rows.append(row(name, "fashion-mnist-small", "mhe-sample", ["val"], **SMALL | change))
    table = pd.DataFrame(rows)
    table.to_csv(
        Path(__file__).parents[1] / "nbs/results/strong.csv", float_format="%.6g", index=False
    )
    table.to_string(sys.stdout)


if __name__ == "__main__":
    main()

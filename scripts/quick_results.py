"""Compare the one-shot searchers with the random control at the quick preset.

Writes one row a run to nbs/results/quick.csv, and prints the README's table. Each run uses one
thread, so that two go side by side. It resumes when interrupted.
"""

from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
from scipy import stats

import nes_nb as nes

METHODS = ("drnas", "pcdarts", "randomnas", "mhe-sample")
SEEDS = range(3)
TABLE = Path(__file__).resolve().parent.parent / "nbs/results/quick.csv"


def measure(seed: int, method: str) -> dict[str, object]:
    run = nes.search(method=method, M=5, seed=seed, threads=1, device="cpu", progress=False)
    metrics = {name: run.metrics["test"][name] for name in ("nll", "error", "ece")}
    return {"method": method, "seed": seed, **metrics, "parameters": run.result["parameters"]}


def interval(values: pd.Series) -> str:
    """The mean and its 95% t interval."""
    half = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return f"{values.mean():.4f} ± {half:.4f}"


def main() -> None:
    with ProcessPoolExecutor(2, get_context("spawn")) as processes:
        runs = [processes.submit(measure, *pair) for pair in product(SEEDS, METHODS)]
        table = pd.DataFrame([run.result() for run in runs])
    TABLE.parent.mkdir(exist_ok=True)
    table.round(5).to_csv(TABLE, index=False)
    control = table[table.method == "mhe-sample"].set_index("seed").nll
    table["nll less the control's"] = table.nll - table.seed.map(control)
    print(table.drop(columns="seed").groupby("method", sort=False).agg(interval).to_string())


if __name__ == "__main__":
    main()

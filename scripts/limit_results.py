"""Add rows to nbs/results/limits.csv: nes.fit under limits of 1, 5 and 15 minutes.

    python scripts/limit_results.py photos/

Each run has a new process and an empty store. Run it on Linux, once alone and once beside other
work. The column other_work is the mean number of this process's cores that others kept busy.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

import nes_nb as nes

TABLE = Path(__file__).resolve().parents[1] / "nbs/results/limits.csv"
FIT = """
import sys, time, nes_nb as nes
fit, start = nes.fit, time.perf_counter()
fit(sys.argv[1], int(sys.argv[2]), run_dir="run", cache_dir="cache", progress=False)
print(time.perf_counter() - start)
"""


def others_seconds(cores: set[int]) -> float:
    "The processor seconds so far on these cores, less those of this process's children."
    each, own = psutil.cpu_times(percpu=True), os.times()
    used = sum(each[core].user + each[core].system for core in cores)
    return used - own.children_user - own.children_system


def limited(dataset: Path, limit: int) -> dict[str, object]:
    cores = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as folder:
        start, before = time.perf_counter(), others_seconds(cores)
        printed = subprocess.check_output(
            [sys.executable, "-c", FIT, dataset, f"{limit}"], cwd=folder
        )
        others = (others_seconds(cores) - before) / (time.perf_counter() - start)
        run = nes.Run(Path(folder, "run"))
        row = {"dataset": dataset.name, "cores": len(cores), "other_work": round(abs(others), 1)}
        row |= {"limit": limit, "seconds": float(printed.split()[-1])}
        row |= {"share": run.trace["plan"]["share"], "sizes": run.trace["plan"]["sizes"]}
        row |= {"val_nll": run.trace["pick_nll"][-1]}
        return row | {name: run.metrics["calibrated"][name] for name in ("nll", "error")}


def main() -> None:
    for limit in (60, 300, 900):
        row = pd.DataFrame([limited(Path(sys.argv[1]).resolve(), limit)])
        row.to_csv(TABLE, mode="a", header=not TABLE.exists(), index=False, float_format="%.4g")
        print(row.to_string(index=False), flush=True)


if __name__ == "__main__":
    main()

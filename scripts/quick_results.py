"""Make nbs/results/quick.csv: the default job with M=5, beside plain PyTorch given the same time.

Run it on a quiet Linux machine. Each seed takes about ten minutes, and a stopped run goes on with
the next seed. Delete runs/quick.csv to start again.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch

import nes_nb as nes
from nes_nb.devices import cpu_has_bfloat16, hardware
from nes_nb.study.tables import paired, summarize

ROOT = Path(__file__).resolve().parent.parent
SEEDS = range(25, 30)  # none of them played a part in a setting


def main_job(folder: Path, **parameters: object) -> dict[str, float]:
    """The papermill command in an empty folder: its metrics, seconds and peak memory."""
    command = [sys.executable, "-m", "papermill", ROOT / "nbs/05_search.ipynb", "out.ipynb"]
    for name, value in (parameters | {"device": "cpu"}).items():
        command += ["-p", name, str(value)]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("The main job failed.")
    (result,) = folder.glob("runs/*/result.json")
    run = nes.Run(result.parent)
    metrics = {name: run.metrics["test"][name] for name in ("nll", "error", "ece")}
    cost = {"seconds": seconds, "search_seconds": run.result["seconds"]["search"]}
    return metrics | cost | {"parameters": run.result["parameters"], "GB": usage.ru_maxrss / 2**20}


def main() -> None:
    kept, cpu = ROOT / "runs/quick.csv", torch.device("cpu")
    kept.parent.mkdir(exist_ok=True)
    rows = pd.read_csv(kept).to_dict("records") if kept.exists() else []
    for seed in sorted(set(SEEDS) - {row["seed"] for row in rows}):
        shared = {"M": 5, "seed": seed, **hardware(cpu), "bfloat16": cpu_has_bfloat16(cpu)}
        with tempfile.TemporaryDirectory() as folder:
            ours = main_job(Path(folder), M=5, seed=seed)
        # In a process of its own, since a child's peak memory starts from its parent's
        baseline = [sys.executable, ROOT / "scripts/plain_ensemble.py", ours["seconds"], seed]
        plain = json.loads(subprocess.check_output([*map(str, baseline)]))
        rows.append({"method": "drnas"} | shared | ours)
        rows.append({"method": "plain"} | shared | plain | {"seconds": ours["seconds"]})
        pd.DataFrame(rows).to_csv(kept, index=False)
    table = pd.DataFrame(rows)
    table.to_csv(ROOT / "nbs/results/quick.csv", index=False, float_format="%.6g")
    table["gap"] = paired(table, "plain")
    columns = ["nll", "error", "ece", "parameters", "seconds"]
    print(summarize(table, ["method"], *columns, gap=("NLL minus plain", "+.3f")).to_string())


if __name__ == "__main__":
    main()

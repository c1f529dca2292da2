"""Make nbs/results/strong.csv: the main job at the strong preset, on all of Fashion-MNIST.

Run it on a quiet Linux machine. It takes 10 to 35 minutes, and leaves the run in runs/strong. A
resumed run would be timed wrongly, so delete that folder to start again.
"""

import sys

import pandas as pd
import torch
from quick_results import ROOT, main_job

from nes_nb.devices import cpu_has_bfloat16, hardware


def main() -> None:
    folder, cpu = ROOT / "runs/strong", torch.device("cpu")
    if folder.exists():
        sys.exit(f"Delete {folder} first.")
    folder.mkdir(parents=True)
    machine = hardware(cpu) | {"bfloat16": cpu_has_bfloat16(cpu)}
    table = pd.DataFrame([machine | main_job(folder, dataset="fashion-mnist", preset="strong")])
    table.to_csv(ROOT / "nbs/results/strong.csv", index=False, float_format="%.6g")
    print(table.to_string())


if __name__ == "__main__":
    main()

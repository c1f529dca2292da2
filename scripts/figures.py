"""Run the figure notebooks in place: from the published tables, or from the store with --recompute.

Recomputing trains what runs/store lacks, and then replaces the tables in nbs/results.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import papermill

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOKS = sorted([*ROOT.glob("nbs/0[7-9]_*.ipynb"), *ROOT.glob("nbs/1[0-356]_*.ipynb")])
OUTPUT = Path("runs/figures/published")


def run(path: Path, parameters: dict[str, object]) -> None:
    """Store a run's outputs in the notebook, less papermill's traces, if it succeeds."""
    with tempfile.TemporaryDirectory() as scratch:
        done = papermill.execute_notebook(path, Path(scratch, path.name), parameters)
    done.cells = [cell for cell in done.cells if "injected-parameters" not in cell.metadata.tags]
    for cell in done.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.tags else {}
    nbformat.write(done, path)
    subprocess.run([Path(sys.executable).with_name("nbdev-clean"), "--fname", path], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="notebooks to run, such as 07 12; by default all")
    parser.add_argument("--recompute", action="store_true")
    parser.add_argument("--second-dataset", help="for 11 and 15; by default cifar100")
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    chosen = [path for path in NOTEBOOKS if not args.only or path.name.startswith((*args.only,))]
    if len(chosen) < len(args.only):
        parser.error(f"choose from {', '.join(path.stem for path in NOTEBOOKS)}")
    second = args.second_dataset
    second = str(Path(second).resolve()) if second and Path(second).exists() else second
    os.chdir(ROOT)
    for path in chosen:
        print(path.stem, flush=True)
        folder = OUTPUT / path.stem
        own = {"second_dataset": second} if path.stem in ("11_landscape", "15_beyond") else {}
        shared = {"recompute": args.recompute, "workers": args.workers, "output_dir": str(folder)}
        run(path, shared | own)
        for note in folder.glob("*.json") if args.recompute else ():
            for file in (note, note.with_suffix(".csv")):
                shutil.copy(file, "nbs/results")
    print(f"The figures and tables are in {OUTPUT}.")


if __name__ == "__main__":
    main()

"""Run the figure notebooks in place: from the published tables, or from the store with --recompute.

Recomputing trains what runs/store lacks, and then replaces the tables in nbs/results. Running all
of the notebooks also rewrites the table in nbs/guide/claims.md.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import nbformat
import papermill

ROOT = Path(__file__).resolve().parent.parent
NOTEBOOKS = sorted([*ROOT.glob("nbs/0[7-9]_*.ipynb"), *ROOT.glob("nbs/1[0-356]_*.ipynb")])
OUTPUT = Path("runs/figures/published")
CLAIMS, HEADING = ROOT / "nbs/guide/claims.md", "## The verdicts"


def run(path: Path, parameters: dict[str, object]) -> None:
    """Store a run's outputs in the notebook, less papermill's traces, if it succeeds."""
    with tempfile.TemporaryDirectory() as scratch:
        done = papermill.execute_notebook(path, Path(scratch, path.name), parameters)
    done.cells = [cell for cell in done.cells if "injected-parameters" not in cell.metadata.tags]
    for cell in done.cells:
        cell.metadata = {"tags": cell.metadata.tags} if cell.metadata.tags else {}
    nbformat.write(done, path)
    subprocess.run([Path(sys.executable).with_name("nbdev-clean"), "--fname", path], check=True)


def write_claims() -> None:
    """Join the notebooks' verdicts into one table, under the page's introduction."""
    rows = []
    for path in NOTEBOOKS:
        code = "".join(cell.source for cell in nbformat.read(path, 4).cells)
        for name in re.findall(r'study\.judge\(\s*"(\w+)"', code):
            head, rule, *lines = (
                (OUTPUT / path.stem / f"claims_{name}.md").read_text("utf-8").splitlines()
            )
            item = re.sub(r"(\d+)", r" \1", name).replace("_", " ")
            source = "NES" if name.startswith("slides") else f"MH-NES, {item}"
            rows += [f"| [{source}](../{path.name}) {line}" for line in lines]
    counts = Counter(row.split("|")[-2].strip() for row in rows)
    tally = (
        f"Of {len(rows)} claims, the run agrees with {counts['agrees']}, disagrees with "
        f"{counts['disagrees']} and cannot tell on {counts['cannot tell']}."
    )
    introduction = CLAIMS.read_text("utf-8").partition(HEADING)[0]
    parts = [introduction + HEADING, "", tally, "", f"| Source {head}", f"| --- {rule}", *rows, ""]
    CLAIMS.write_text("\n".join(parts), encoding="utf-8")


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
        if path.stem == "16_controls":  # the README's and the home page's figure
            shutil.copy(folder / "controls.png", "nbs/results")
        for note in folder.glob("*.json") if args.recompute else ():
            for file in (note, note.with_suffix(".csv")):
                shutil.copy(file, "nbs/results")
    if not args.only:
        write_claims()
    print(f"The figures and tables are in {OUTPUT}.")


if __name__ == "__main__":
    main()

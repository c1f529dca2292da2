"""Make nbs/results/trust.csv and the pictures of the shipping guide, with nes.fit on one thread.

Give a folder that holds groceries, trash and solar-cells, each with train/ and test/. The guide
says where they come from. Finished runs are kept in runs/trust, so a stopped script goes on.
"""

import argparse
import random
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import nes_nb as nes

ROOT = Path(__file__).resolve().parent.parent
WORK, PICTURES = ROOT / "runs/trust", ROOT / "nbs/guide/images"
Row = dict[str, Any]
fit = partial(nes.fit, threads=1, workers=1, figures=False, store_dir=ROOT / "runs/store")


def copied(name: str, files: dict[Path, Path]) -> Path:
    """A folder in which each of `files` is copied to its new, relative path."""
    for old, new in files.items():
        (WORK / name / new).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(old, WORK / name / new)
    return WORK / name


def scores(run: nes.Run) -> Row:
    found = {k: run.metrics["calibrated"][k] for k in ("error", "nll", "ece", "balanced_accuracy")}
    found |= {"val_error": run.metrics["val"]["error"]}
    found |= {key: run.metrics["conformal"][key] for key in ("coverage", "mean_size")}
    return found | {"warnings": len(run.result["warnings"])}


def answers(run: nes.Run) -> Row:
    """The share of test images answered under threshold_for(0.1), and the error among them."""
    found = run.predictions()
    sure = found["probabilities"].max(1) >= run.model.threshold_for(0.1).confidence
    wrong = found["probabilities"].argmax(1) != found["labels"]
    return {"answered": sure.mean(), "answered_error": wrong[sure].mean() if sure.any() else None}


def keep(run: nes.Run, figure: str, name: str) -> None:
    shutil.copy(run.figures(figure)[figure].path, PICTURES / f"{name}.png")


def like(source: Path, seeds: int) -> Iterator[Row]:
    """A third of the test photos lose their labels, and the rest are scored."""
    tests = sorted(source.glob("test/*/*"))
    random.Random(0).shuffle(tests)
    third = len(tests) // 3
    kept = [*source.glob("train/*/*"), *tests[third:]]
    photos = copied(source.name, {file: file.relative_to(source) for file in kept})
    unlabelled = {file: Path(f"{n}{file.suffix}") for n, file in enumerate(tests[:third])}
    given = {"like": copied(f"{source.name}-unlabelled", unlabelled)}
    for how, seed in [("like", 0), ("plain", 0), *(("like", seed) for seed in range(1, seeds))]:
        name = f"{source.name}-{how}-{seed}"
        run = fit(photos, seed=seed, run_dir=WORK / name, **given if how == "like" else {})
        print(run, flush=True)
        if name == "groceries-like-0":
            keep(run, "reliability", "groceries-like")
            keep(run, "confusion", "groceries-confusion")
        yield {"dataset": source.name, "run": how, "seed": seed} | scores(run) | answers(run)


def rare_classes(source: Path) -> Iterator[Row]:
    """Each class's recall and coverage, without and with class_weight."""
    files = sorted(source.glob("test/*/*"))
    labels = np.array([file.parent.name for file in files])
    for weight in ("none", "balanced"):
        run = fit(source, class_weight=weight, run_dir=WORK / f"{source.name}-{weight}")
        sets = run.model.predict_sets(files, by_class=True)
        covered = np.array([label in one for label, one in zip(labels, sets, strict=True)])
        shared = {"dataset": source.name, "run": f"class_weight={weight}", "seed": 0}
        yield shared | scores(run) | {"size_by_class": np.mean([*map(len, sets)])}
        for name, found in run.metrics["per_class"].items():
            by_class = {"coverage_by_class": covered[labels == name].mean()}
            held = run.model.conformal.labels.count(run.model.classes.index(name))
            yield shared | {"class": name, "held_out": held} | found | by_class


def wrong_labels(source: Path, seed: int) -> Iterator[Row]:
    """How many of 40 changed training labels are among the 60 most suspect."""
    rng, files = random.Random(seed), {f: f.relative_to(source) for f in source.glob("*/*/*")}
    classes = sorted(folder.name for folder in source.glob("train/*"))
    for file in rng.sample(sorted(source.glob("train/*/*")), 40):
        wrong = rng.choice([name for name in classes if name != file.parent.name])
        files[file] = Path("train", wrong, f"changed-{file.name}")
    photos = copied(f"{source.name}-changed-{seed}", files)
    given = {"space": "transfer", "backbone_size": 130}  # that of fit; only the features matter
    run = nes.train(photos, "linear", **given, **fit.keywords, run_dir=f"{photos}-run")
    found = run.suspect_labels(show=0).head(60).image.str.contains("changed-").sum()
    yield {"dataset": source.name, "run": "changed labels", "seed": seed, "found": found}


def galleries() -> Iterator[Row]:
    """The mistakes and the suspect labels among 1,500 of the bundled images."""
    data = nes.load_data()
    some = data.train.take(slice(1500))
    given = (some.images, np.array(data.classes)[some.labels])
    run = fit(given, backbone_size=56, run_dir=WORK / "fashion")
    keep(run, "mistakes", "fashion-mistakes")
    run.suspect_labels()
    plt.gcf().savefig(PICTURES / "fashion-suspects.png", dpi=90)
    yield {"dataset": data.name, "run": "plain", "seed": 0} | scores(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, rows = parser.parse_args().folder.resolve(), []
    PICTURES.mkdir(exist_ok=True)
    parts = [rare_classes(folder / "solar-cells"), like(folder / "groceries", 3)]
    parts += [like(folder / name, 1) for name in ("trash", "solar-cells")]
    parts += [*(wrong_labels(folder / "trash", seed) for seed in range(3)), galleries()]
    for row in (row for part in parts for row in part):
        print(row, flush=True)
        rows.append(row)
    pd.DataFrame(rows).to_csv(ROOT / "nbs/results/trust.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()

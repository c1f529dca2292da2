"""Draw the bundled sample, nes_nb/assets/fashion-mnist-small.npz, from the full Fashion-MNIST.

Every split of the sample comes from the same split of `fashion-mnist`, with equally many images of
each class. Images are ranked by a hash of their row number, so the draw does not depend on any
library's random numbers. With --check it only compares the draw with the bundled file.
"""

import sys
from pathlib import Path

import numpy as np

from nes_nb.data.load import load_data
from nes_nb.seeds import derive_seed

SAMPLE = Path(__file__).resolve().parent.parent / "nes_nb/assets/fashion-mnist-small.npz"
PER_CLASS = {"train": 1000, "val": 200, "test": 200}


def draw() -> dict[str, np.ndarray]:
    """The sample's arrays, by name."""
    data, arrays = load_data("fashion-mnist"), {}
    for split in (data.train, data.val, data.test):
        labels = split.labels.numpy()
        order = np.argsort([derive_seed("sample", split.name, row) for row in range(len(split))])
        kept = [order[labels[order] == label][: PER_CLASS[split.name]] for label in range(10)]
        rows = np.sort(np.concatenate(kept))
        arrays[f"{split.name}_images"] = split.images.numpy()[rows]
        arrays[f"{split.name}_labels"] = labels[rows].astype(np.uint8)
    return arrays


def main() -> None:
    arrays = draw()
    if "--check" not in sys.argv:
        np.savez_compressed(SAMPLE, **arrays)
        return
    with np.load(SAMPLE) as bundled:
        if not all(np.array_equal(bundled[name], array) for name, array in arrays.items()):
            sys.exit(f"{SAMPLE.name} differs from a fresh draw.")


if __name__ == "__main__":
    main()

"""Time the loading of 20,000 and 200,000 small images, and watch the memory that it takes.

Prints the table in nbs/guide/data.md. Needs Linux, and about 3 GB in the working folder for as long
as it runs. Each row is a fresh process, whose anonymous memory is read every 5 ms from outside.
The images and the cache are read from the disk, not from the page cache.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

STEPS = {"first": "First load", "again": "Load again", "use": "Load again and use"}


def anonymous(pid: int | str) -> float:
    """The megabytes of a process's memory that have no file behind them."""
    found = re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return sum(map(int, found)) * 1024 / 1e6


def make(root: Path, start: int, stop: int, side: int) -> None:
    """Add PNG files of colour noise, in 100 class folders, and list them in a table."""
    rng = np.random.default_rng(start)
    root.mkdir(exist_ok=True)
    with (root / "labels.csv").open("a") as table:
        for i in range(start, stop):
            (root / str(i % 100)).mkdir(exist_ok=True)
            pixels = rng.integers(256, size=(side, side, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / f"{i % 100}/{i}.png", compress_level=1)
            table.write(f"{i % 100}/{i}.png,{i % 100}\n")


def forget(folder: Path) -> None:
    """Drop a folder's files from the page cache, which would favour the smaller set."""
    os.sync()
    for parent, _, names in os.walk(folder):
        for name in names:
            file = os.open(f"{parent}/{name}", os.O_RDONLY)
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            os.close(file)


def work(step: str, source: str, cache: str) -> None:
    """Do one step, and print its seconds and the memory that the imports alone took."""
    from nes_nb.data.batches import train_batches
    from nes_nb.data.load import load_data
    from nes_nb.progress import silence

    before, wall, cpu = anonymous("self"), time.perf_counter(), time.process_time()
    with silence():
        data = load_data(source, cache_dir=cache)
    if step == "use":
        data.save(Path(cache, "saved"))
        opened = data.open(Path(cache, "saved"))
        assert (opened.fingerprint, opened.statistics) == (data.fingerprint, data.statistics)
        for half in data.halves():
            for _ in train_batches(half, 128, "crop-flip"):
                pass
    print(time.perf_counter() - wall, time.process_time() - cpu, before)


def measure(step: str, source: Path, cache: Path) -> str:
    """The cells of one row."""
    forget(cache if cache.exists() else source if source.is_dir() else source.parent)
    command, peak = [sys.executable, __file__, "--work", step, str(source), str(cache)], 0.0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, anonymous(process.pid))
            time.sleep(0.005)
        if process.returncode:
            sys.exit(f"The step {step!r} failed.")
        wall, cpu, before = map(float, process.stdout.read().split())
    return f"{wall:.1f} | {cpu:.1f} | {peak:.0f} | {peak - before:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--side", type=int, default=32, help="of an image, in pixels")
    parser.add_argument("--table", action="store_true", help="load a CSV instead of the folder")
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.work:
        return work(*given.work)
    print("| Images | Step | Seconds | CPU seconds | Peak anonymous MB | Above the imports |")
    print("|--:|---|--:|--:|--:|--:|")
    counts = sorted(given.counts)
    with tempfile.TemporaryDirectory(prefix=".loading-", dir=".") as scratch:
        root = Path(scratch, "images")
        for made, count in zip([0, *counts], counts, strict=False):
            make(root, made, count, given.side)
            for step, name in STEPS.items():
                source = root / "labels.csv" if given.table else root
                cells = measure(step, source, Path(scratch, f"cache-{count}"))
                print(f"| {count:,} | {name} | {cells} |", flush=True)
    return None


if __name__ == "__main__":
    main()

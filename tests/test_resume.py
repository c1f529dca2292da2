"""A run that is killed goes on where it was, and ends as an unbroken one does."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import psutil
import pytest
import torch
from filelock import FileLock

import nes_nb as nes
from nes_nb.data.splits import Data
from nes_nb.training import loop
from nes_nb.training.maintenance import store_table

pytestmark = pytest.mark.usefixtures("in_tmp")

# Sends itself SIGKILL in the middle of its n-th epoch. It has no __main__ guard, on purpose.
SCRIPT = """
import json, os, signal, sys
import nes_nb as nes
from nes_nb.data.splits import Data
from nes_nb.training import loop

options, fatal = json.loads(sys.argv[1]), int(sys.argv[2])
batches, epoch, epochs = loop.train_batches, loop._epoch, []

def mortal(*args):
    for batch in batches(*args):
        yield batch
        if len(epochs) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

loop.train_batches, loop._epoch = mortal, lambda *args: epochs.append(None) or epoch(*args)
nes.search(Data.open("tiny"), **options)
"""
GIVEN = {"M": 2, "preset": "smoke", "batch_size": 16, "device": "cpu", "figures": False}


def start(options, fatal=0):
    Path("script.py").write_text(SCRIPT)
    return subprocess.Popen([sys.executable, "script.py", json.dumps(options), str(fatal)])


@pytest.mark.parametrize(
    ("method", "fatal", "total"),
    [
        ("drnas", [3, 2, 3], 4 + 2),  # just after widening, in stage two, in the final training
        ("pcdarts", [4], 4 + 2),
        ("randomnas", [2], 4 + 2),
        ("nes-re", [10], 6 * 2),  # in the second child
    ],
)
def test_a_killed_run_goes_on_from_its_last_epoch(method, fatal, total, tiny, outcome, monkeypatch):
    tiny.save("tiny")
    data, options = Data.open("tiny"), GIVEN | {"method": method, "workers": 1}
    unbroken = nes.search(data, **options, run_dir="a/run")
    for epoch in fatal:
        assert start(options | {"run_dir": "b/run"}, epoch).wait(300) == -signal.SIGKILL
        assert not Path("b/run/result.json").exists()

    epochs, original = [], loop._epoch
    monkeypatch.setattr(loop, "_epoch", lambda *args: epochs.append(args) or original(*args))
    resumed = nes.search(data, **options, run_dir="b/run")
    assert len(epochs) == total - sum(epoch - 1 for epoch in fatal)
    assert outcome(resumed.folder) == outcome(unbroken.folder)

    monkeypatch.setattr(
        "nes_nb.job.main.Store", None
    )  # a finished run does not even open the store
    assert nes.search(data, **options, run_dir="b/run").result == resumed.result


def test_workers_stop_when_their_run_is_killed(tiny):
    tiny.save("tiny")
    run = start(GIVEN | {"method": "deepens-sample", "workers": 2, "epochs": 10**5})
    try:
        deadline, store = time.monotonic() + 300, Path("runs/store")
        while len(checkpoints := list(store.glob("candidates/*/checkpoint.pt"))) < 2:
            assert run.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
    finally:
        run.kill()
        run.wait()
    for checkpoint in checkpoints:  # a living worker would never let go of its lock
        with FileLock(checkpoint.with_name("lock"), timeout=60):
            assert not checkpoint.with_name("record.json").exists()


def test_a_worker_that_dies_is_explained(tiny):
    with (
        ProcessPoolExecutor(1, get_context("spawn"), os._exit, (1,)) as doomed,
        pytest.raises(RuntimeError, match="worker process died.*same command"),
    ):
        nes.search(tiny, "deepens-sample", **GIVEN, executor=doomed)


class Watcher:
    """Counts the epochs that a store has kept."""

    def __init__(self, store, epochs):
        self.store, self.epochs, self.seen = store, epochs, {}

    def kept(self):
        for path in self.store.glob("candidates/*/checkpoint.pt"):
            with suppress(FileNotFoundError):
                if (stamp := path.stat().st_mtime_ns) != self.seen.get(path.parent, (0, 0))[0]:
                    history = torch.load(path, weights_only=True)["history"]
                    assert len(history) >= self.seen.get(path.parent, (0, 0))[1]  # never set back
                    self.seen[path.parent] = stamp, len(history)
        done = {path.parent for path in self.store.glob("candidates/*/record.json")}
        return len(done) * self.epochs + sum(n for f, (_, n) in self.seen.items() if f not in done)


def workers_of(driver):
    found = []
    for child in psutil.Process(driver.pid).children():
        with suppress(psutil.Error):
            found += [child] * any("popen_loky" in word for word in child.cmdline())
    return found


@pytest.mark.parametrize("space", ["nb201", "transfer"][: 1 + ("NES_TEST_KILLS" in os.environ)])
def test_random_kills_change_nothing(space, tiny, outcome, hub_folder):
    """`make test-kills` sends 50. Each comes at a random share of the work, plus a random delay."""
    kills, seed = (int(os.environ.get(f"NES_TEST_{k}", v)) for k, v in [("KILLS", 3), ("SEED", 0)])
    rng, size, epochs = random.Random(seed), 4 + kills // 6, 6 + kills // 4
    given = GIVEN | {"method": "nes-re", "space": space, "population": 2, "brood": 2}
    if space == "transfer":
        given |= {"backbone": str(hub_folder()), "backbone_size": 16}
    given |= {"pool_size": size, "epochs": epochs, "retries": kills, "progress": False}
    tiny.save("tiny")
    unbroken = nes.search(Data.open("tiny"), **given, workers=1, run_dir="a/run")

    moments = sorted(rng.randrange(1, (size - 1) * epochs) for _ in range(kills))
    victims = [("worker", "driver", "worker")[index % 3] for index in range(kills)]
    rng.shuffle(victims)
    options, watcher = given | {"workers": 2, "run_dir": "b/run"}, Watcher(Path("b/store"), epochs)
    last = Path("b/store/candidates", unbroken.trace["pool"][-1]["hash"])
    last.mkdir(parents=True)
    gate = FileLock(last / "lock")  # however slow this test is, the search cannot end before it
    gate.acquire()
    driver = start(options)
    try:
        for moment, victim in zip(moments, victims, strict=True):
            deadline = time.monotonic() + 600
            while (
                (kept := watcher.kept()) < moment or victim == "worker" and not workers_of(driver)
            ):
                if kept == (size - 1) * epochs:  # a driver with one job left starts no workers
                    victim = "driver"
                assert driver.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 0.05))
            if victim == "driver":
                driver.kill()
                assert driver.wait() == -signal.SIGKILL
                driver = start(options)
            else:
                worker = rng.choice(workers_of(driver))
                worker.kill()
                while worker in workers_of(driver):  # or the next kill might hit the same one
                    time.sleep(0.01)
            print(f"SIGKILL to a {victim}, with {watcher.kept()} of {size * epochs} epochs kept")
        gate.release()
        assert driver.wait(600) == 0
    finally:
        driver.kill()
    assert outcome("b/run") == outcome(unbroken.folder)
    assert set(store_table("b/store", each=True).state) == {"done", "cached"}

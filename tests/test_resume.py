"""A run that is killed goes on where it was, and ends as an unbroken one does."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
from filelock import FileLock

import nes_nb as nes
from nes_nb.data.splits import Data
from nes_nb.training import loop

pytestmark = pytest.mark.usefixtures("in_tmp")

# Sends itself SIGKILL in the middle of its n-th epoch. It has no __main__ guard, on purpose.
SCRIPT = """
import json, os, signal, sys
import nes_nb as nes
from nes_nb.data.splits import Data
from nes_nb.training import loop

options, fatal = json.loads(sys.argv[1]), int(sys.argv[2])
batches, epochs = loop.train_batches, []

def mortal(*args):
    epochs.append(None)
    for batch in batches(*args):
        yield batch
        if len(epochs) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

loop.train_batches = mortal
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

    monkeypatch.setattr("nes_nb.job.Store", None)  # a finished run does not even open the store
    assert nes.search(data, **options, run_dir="b/run").result == resumed.result


def test_workers_stop_when_their_run_is_killed(tiny):
    tiny.save("tiny")
    run = start(GIVEN | {"method": "deepens-sample", "workers": 2, "epochs": 10**6})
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

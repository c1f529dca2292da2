"""Searches through submitit: on its local executor, or under `make test-cluster` on real Slurm."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import torch
from filelock import FileLock

import nes_nb as nes
from nes_nb.data.splits import Data
from nes_nb.searchers.context import Proposer
from nes_nb.searchers.methods import settings_for
from nes_nb.settings import Placement
from nes_nb.training import cluster, loop, store
from nes_nb.training.executors import _alone
from nes_nb.training.maintenance import drop_weights, store_table
from nes_nb.training.workers import JobLost, Workers, workers_for

EXECUTOR = os.environ.get("NES_TEST_EXECUTOR", "submitit-local")
on_slurm = pytest.mark.skipif(EXECUTOR != "slurm", reason="needs Slurm: make test-cluster")
pytestmark = pytest.mark.usefixtures("in_tmp")

GIVEN = {"M": 2, "preset": "smoke", "space": "nb201", "pool_size": 3, "epochs": 12}
HERE = {"device": "cpu", "figures": False, "workers": 1, "run_dir": "a/run"}
THERE = HERE | {"executor": EXECUTOR, "workers": 2, "run_dir": "b b/run"}
STORE = Path("b b/store")

# A driver that makes the file "waiting" once its jobs are out.
SCRIPT = """
import json, pathlib, signal, sys
import nes_nb as nes
from nes_nb.data.splits import Data
from nes_nb.training.slurm import Cluster

signal.signal(signal.SIGINT, signal.default_int_handler)
wait = Cluster.wait
Cluster.wait = lambda *args: pathlib.Path("waiting").touch() or wait(*args)
nes.search(Data.open("tiny"), "nes-rs", **json.loads(sys.argv[1]))
"""


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def processes(folder):
    """The processes of submitit whose log folder lies in `folder`."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, ValueError):
            *_, module, logs = process.cmdline()
            if module.startswith("submitit.") and Path(logs).is_relative_to(folder.resolve()):
                found.append(process)
    return found


def out():
    """What the scheduler itself says is queued or running."""
    if EXECUTOR == "slurm":
        return subprocess.check_output(["squeue", "-h", "-p", "main", "-o", "%A"]).split()
    return processes(STORE)


def submissions(folders):
    return [len(list(folder.glob("logs-*/*_submitted.pkl"))) for folder in folders]


def freeze_midway(folder):
    """Halt the job in `folder` just after a checkpoint. Returns it, and its history so far."""
    until((folder / "checkpoint.pt").exists)
    (task,) = (p for p in processes(folder) if "submitit.core._submit" in p.cmdline())
    task.suspend()
    return task, torch.load(folder / "checkpoint.pt", weights_only=True)["history"]


def cancel(task):
    if EXECUTOR == "slurm":
        subprocess.run(["scancel", task.environ()["SLURM_JOB_ID"]], check=True)
    else:  # what Slurm sends when it cancels, pre-empts or times out
        task.terminate(), task.resume()


def history(folder):
    return json.loads((folder / "record.json").read_text())["history"]


@pytest.fixture
def pool(tiny, in_tmp):
    """The data, the candidates that nes-rs will ask for, and their folders."""
    tiny.save("tiny")
    opened = store.Store(STORE, Data.open("tiny"), "cpu")
    proposer = Proposer(settings_for("nes-rs", **GIVEN), Workers(opened))
    candidates = [proposer.draw(index) for index in range(GIVEN["pool_size"])]
    yield opened.data, candidates, [opened.path(one) for one in candidates]
    for process in processes(STORE):  # only after a failure
        process.kill()


@pytest.fixture
def held_up(pool):
    """A driver whose first two jobs wait at their locks, and the stack that holds those."""
    with ExitStack() as locks:
        for folder in pool[2][:2]:
            folder.mkdir(parents=True)
            locks.enter_context(FileLock(folder / "lock"))
        driver = subprocess.Popen([sys.executable, "-c", SCRIPT, json.dumps(GIVEN | THERE)])
        try:
            until(lambda: Path("waiting").exists() or driver.poll() is not None)
            assert submissions(pool[2]) == [1, 1, 0]
            yield driver, locks
        finally:
            driver.kill()
            driver.wait()


@on_slurm
def test_nes_rs_gives_the_same_result_as_locally(pool, outcome):
    data, _, folders = pool
    asked = {"partition": "main", "job_minutes": 7, "memory_gb": 1.5}
    there = nes.search(data, "nes-rs", **GIVEN, **THERE, **asked, slurm_options={"comment": "a $b"})
    assert outcome(there.folder) == outcome(nes.search(data, "nes-rs", **GIVEN, **HERE).folder)
    assert submissions(folders) == [1, 1, 1]
    listed = subprocess.check_output(["squeue", "-h", "-t", "all", "-o", "%P %l %m %k"], text=True)
    assert listed.splitlines().count("main 7:00 1.50G a $b") == 3


@on_slurm
def test_a_transfer_pool_gives_the_same_result_as_locally(tiny, hub_folder, outcome):
    given = {"M": 2, "preset": "smoke", "space": "transfer", "pool_size": 4, "backbone_size": 16}
    given["backbone"] = str(hub_folder())
    there, here = (nes.search(tiny, "nes-rs", **given, **where) for where in (THERE, HERE))
    assert outcome(there.folder) == outcome(here.folder)
    assert submissions(STORE.glob("candidates/*")) == [1] * 4


def test_a_new_driver_picks_up_the_jobs_and_one_is_cancelled_midway(
    pool, held_up, outcome, monkeypatch
):
    (data, _, folders), (driver, locks) = pool, held_up
    local = nes.search(data, "nes-rs", **GIVEN, **HERE)
    driver.kill()
    driver.wait()
    assert out()

    waits, wait = [], cluster.Cluster.wait
    monkeypatch.setattr(cluster.Cluster, "wait", lambda *args: waits.append(1) or wait(*args))
    monkeypatch.setattr(loop, "_epoch", None)  # the driver trains nothing itself
    with ThreadPoolExecutor(1) as thread, locks:
        second = thread.submit(nes.search, data, "nes-rs", **GIVEN, **THERE)
        until(lambda: waits or second.done())
        assert submissions(folders) == [1, 1, 0]
        locks.close()
        task, before = freeze_midway(folders[0])
        cancel(task)
        assert outcome(second.result().folder) == outcome(local.folder)
    assert submissions(folders) == [2, 1, 1]
    assert history(folders[0])[: len(before)] == before  # even the seconds: it was not redone


def test_ctrl_c_cancels_the_jobs(held_up):
    driver, _ = held_up
    assert out()
    driver.send_signal(signal.SIGINT)
    assert driver.wait(300) == -signal.SIGINT
    until(lambda: not out())  # the locks are still held, so they cannot have finished


STAND_INS = {  # for a Slurm whose jobs stay in the queue
    "sbatch": """echo "$$|$(sed -n 's/.*--job-name=//p' "$1")|Priority" >>queue; echo job $$""",
    "squeue": "cat queue",
    "scancel": 'echo "$@" >cancelled',
    "sinfo": "echo 'main* (null)'",
    "srun": "",
}


def test_ctrl_c_reaches_slurm_through_papermill(monkeypatch):
    Path("bin").mkdir(), Path("queue").touch()
    for name, text in STAND_INS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("bin").resolve()), prepend=os.pathsep)
    given = GIVEN | {"method": "nes-rs", "executor": "slurm", "workers": 2}
    notebook = Path(__file__).parents[1] / "nbs/05_search.ipynb"
    main = (
        "import papermill.cli as p, signal as s; s.signal(2, s.default_int_handler); p.papermill()"
    )
    command = [sys.executable, "-c", main, notebook, "out.ipynb", "-y", json.dumps(given)]
    with subprocess.Popen(command) as driver:
        try:
            until(lambda: len(Path("queue").read_text().split()) == 2 or driver.poll() is not None)
        finally:
            driver.send_signal(signal.SIGINT)
    numbers = {line.split("|")[0] for line in Path("queue").read_text().split()}
    assert set(Path("cancelled").read_text().split()) == {"--quiet", *numbers} and len(numbers) == 2


@on_slurm
@pytest.mark.parametrize("fault", ["pre-empted", "out of time"])
def test_a_job_that_slurm_ends_goes_on_from_its_checkpoint(fault, pool):
    data, (job, *_), (folder, *_) = pool
    where = Placement(executor="slurm", job_minutes=1 if fault == "out of time" else 10)
    workers = workers_for(store.Store(STORE, data, "cpu"), where, 1)
    with ThreadPoolExecutor(1) as thread, workers:
        training = thread.submit(workers.train, [job])
        task, before = freeze_midway(folder)
        number = task.environ()["SLURM_JOB_ID"]
        if fault == "pre-empted":
            subprocess.run(["sbatch", "-p", "urgent", "-c", "2", "--wrap", "true"], check=True)
        (record,) = training.result()
    state = subprocess.check_output(["squeue", "-h", "-t", "all", "-j", number, "-o", "%T"])
    assert state.strip() == {"pre-empted": b"PREEMPTED", "out of time": b"TIMEOUT"}[fault]
    assert record["history"][: len(before)] == before and len(record["history"]) == 12
    assert submissions([folder]) == [2]


@on_slurm
def test_a_job_that_keeps_failing_shows_its_log(pool):
    data, (job, *_), (folder, *_) = pool
    where = Placement(executor="slurm", device="cuda:99", gpus=0, retries=1)
    with pytest.raises(JobLost, match=r"(?s)retries=1.*log\.out ends.*CUDA GPU"):
        workers_for(store.Store(STORE, data, "cpu"), where, 1).train([job])
    assert submissions([folder]) == [2]
    assert store_table(STORE)["count"]["candidates", "failed"] == 1


@on_slurm
def test_what_the_cluster_cannot_give_is_refused_at_once(tiny):
    with pytest.raises(ValueError, match="'gpu'. This cluster has: main, urgent"):
        nes.search(tiny, "nes-rs", **GIVEN, **THERE, partition="gpu")
    with pytest.raises(RuntimeError, match="(?s)Slurm refused.*Memory specification"):
        nes.search(tiny, "nes-rs", **GIVEN, **THERE, memory_gb=1000)
    assert not out()


@on_slurm
def test_a_one_shot_search_and_asynchronous_evolution_run_as_jobs(tiny, outcome):
    one_shot = {"M": 2, "preset": "smoke"}
    there, here = (nes.search(tiny, "pcdarts", **one_shot, **where) for where in (THERE, HERE))
    assert outcome(there.folder) == outcome(here.folder)
    free = GIVEN | {"pool_size": 4, "population": 2, "epochs": 1, "asynchronous": True}
    there = nes.search(tiny, "nes-re", **free, **THERE | {"run_dir": "b b/free"})
    replay = nes.search(tiny, "nes-re", **free, **HERE | {"run_dir": "b b/replay"})
    assert outcome(there.folder) == outcome(replay.folder)


def test_shifted_predictions_and_dropped_weights_are_left_to_the_jobs(tiny, monkeypatch):
    by_driver, predict, epoch = [], store.predict_logits, loop._epoch

    def watched(name, function):
        return lambda *args: by_driver.extend([name] * (not _alone.locked())) or function(*args)

    monkeypatch.setattr(cluster.LocalCluster, "submit", lambda self, task, seat: task())
    monkeypatch.setattr(store, "predict_logits", watched("predict", predict))
    monkeypatch.setattr(loop, "_epoch", watched("train", epoch))
    given = GIVEN | THERE | {"executor": "submitit-local", "epochs": 1, "select_severity": 1}
    nes.search(tiny, "nes-rs", **given)
    assert by_driver == ["predict"] * 2  # the two members, on the test split
    assert drop_weights(STORE)["networks"] == 1
    nes.search(tiny, "nes-rs", **given | {"M": 3, "run_dir": "b b/all"})
    assert by_driver == ["predict"] * 3

"""Damage to a store, or a full disk, costs only what was hit, and changes no result."""

import json
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nes_nb as nes
from nes_nb.training import loop

GIVEN = {"M": 2, "preset": "smoke", "space": "nb201", "pool_size": 3, "epochs": 2}
GIVEN |= {"method": "nes-rs", "device": "cpu", "figures": False, "workers": 1}


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    return nes.search(tiny, **GIVEN, run_dir=tmp_path_factory.mktemp("unbroken") / "run")


@pytest.fixture
def member(unbroken, in_tmp):
    """The folder of a chosen network, in a copy of the unbroken run's store."""
    shutil.copytree(unbroken.folder.parent / "store", "store")
    return Path("store/candidates", unbroken.result["candidates"][0]["hash"])


@pytest.fixture
def epochs(monkeypatch, unbroken):
    """The epochs that are trained from here on. Setting `stop` raises before that many."""

    class Epochs(list):
        stop = None

    seen, original = Epochs(), loop._epoch

    def counted(learner, epoch, bar):
        if len(seen) == seen.stop:
            seen.stop = None
            raise KeyboardInterrupt
        seen.append(epoch)
        return original(learner, epoch, bar)

    monkeypatch.setattr(loop, "_epoch", counted)
    return seen


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def alter(path):
    """Change one number, and leave the file well formed."""
    content = bytearray(path.read_bytes())
    if path.suffix == ".json":
        content[content.index(b'"loss": ') + 11] ^= 1
    elif path.suffix == ".pt":
        net = torch.load(path, weights_only=True)["learner"]["net"]
        largest = max(net.values(), key=torch.numel)
        content[content.index(bytes(largest.untyped_storage().tolist()))] ^= 1
    else:
        content[8 + int.from_bytes(content[:8], "little")] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("harm", [truncate, alter])
@pytest.mark.parametrize(
    ("name", "redone"),
    [
        ("record.json", 2),
        ("weights.safetensors", 2),
        ("val.safetensors", 0),
        ("test.safetensors", 0),
    ],
)
def test_a_damaged_file_is_named_and_made_again(
    name, redone, harm, tiny, member, unbroken, epochs, outcome, recwarn
):
    harm(member / name)
    with pytest.warns(UserWarning, match=f"{member / name}.*made again"):
        run = nes.search(tiny, **GIVEN, run_dir="run")
    assert outcome(run.folder) == outcome(unbroken.folder) and len(epochs) == redone
    nes.search(tiny, **GIVEN, run_dir="again")
    assert not [one for one in recwarn if "made again" in str(one.message)]


@pytest.mark.usefixtures("in_tmp")
@pytest.mark.parametrize("harm", [truncate, alter])
def test_a_damaged_checkpoint_costs_only_its_own_network(harm, tiny, unbroken, epochs, outcome):
    epochs.stop = 3
    with pytest.raises(KeyboardInterrupt):
        nes.search(tiny, **GIVEN, run_dir="run")
    (checkpoint,) = Path("store").glob("*/*/checkpoint.pt")
    harm(checkpoint)
    with pytest.warns(UserWarning, match=f"{checkpoint}.*afresh"):
        run = nes.search(tiny, **GIVEN, run_dir="run")
    assert outcome(run.folder) == outcome(unbroken.folder) and epochs == [0, 1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize("harm", [truncate, alter, Path.unlink])
def test_damaged_data_is_replaced_before_a_worker_reads_it(harm, tiny, member, unbroken, outcome):
    shutil.rmtree(member)
    harm(Path("store/data", tiny.fingerprint, "train.safetensors"))
    with ThreadPoolExecutor(1) as thread, pytest.warns(UserWarning, match="train.safe.*made again"):
        run = nes.search(tiny, **GIVEN, run_dir="run", executor=thread)
    assert outcome(run.folder) == outcome(unbroken.folder)


def test_a_store_without_checksums_is_read_as_it_is(tiny, member, unbroken, epochs, outcome):
    for path in Path("store").rglob("*.safetensors"):
        save_file({k: v.clone() for k, v in load_file(path).items()}, path, {"format": "1"})
    for path in Path("store").rglob("record.json"):
        record = json.loads(path.read_text())
        del record["crc32"]
        path.write_text(json.dumps(record))
    run = nes.search(tiny, **GIVEN, run_dir="run")
    assert outcome(run.folder) == outcome(unbroken.folder) and not epochs


@pytest.mark.parametrize("name", ["record.json", "val.safetensors", "checkpoint.pt"])
def test_a_newer_format_is_refused_and_left_alone(name, tiny, member):
    path = member / name
    if name == "record.json":
        path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    elif name == "checkpoint.pt":
        (member / "record.json").unlink()
        torch.save({"format": 2}, path)
    else:
        save_file({"other": torch.ones(1)}, path, {"format": "2"})
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"{name} has format 2.*Upgrade"):
        nes.search(tiny, **GIVEN, run_dir="run")
    assert path.read_bytes() == before


@contextmanager
def room_for(size):
    """The system refuses to let any file grow beyond `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("done", "name"), [(1, "checkpoint.pt"), (2, "weights.safetensors")])
def test_a_full_disk_is_named_and_loses_nothing(
    done, name, tiny, member, unbroken, epochs, outcome, monkeypatch
):
    shutil.rmtree(member)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        epochs.stop = done
        patch.setattr("nes_nb.training.store.write_tensors", lambda *_: loop._epoch(0, 0, 0))
        nes.search(tiny, **GIVEN, run_dir="run")
    files = {path: path.read_bytes() for path in Path("store").rglob("*.*")}
    with pytest.raises(OSError, match=f"No room to write {member / name}.*same"), room_for(4096):
        nes.search(tiny, **GIVEN, run_dir="run", progress=False)
    assert {path: path.read_bytes() for path in Path("store").rglob("*.*")} == files
    epochs.clear()
    run = nes.search(tiny, **GIVEN, run_dir="run")
    assert outcome(run.folder) == outcome(unbroken.folder) and len(epochs) == 2 - done

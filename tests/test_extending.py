"""Users' own operations, losses, methods and callbacks, and that no edit leaves a stale result."""

import copy
import importlib
import os
import re
import sys
import threading
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import nbformat
import papermill
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import nes_nb as nes
from nes_nb.job.reselect import from_store
from nes_nb.job.time_limit import networks
from nes_nb.registry import BUILT_IN
from nes_nb.searchers.methods import settings_for, without_unread
from nes_nb.searchers.oneshot import one_shot, run_search
from nes_nb.searchers.tuning import Tuning, incumbent, search_job, tune, write_parameters
from nes_nb.space.fused import FusedSupernet, pack, unpack
from nes_nb.space.ops import OPERATIONS
from nes_nb.space.supernet import Layout, PlainSupernet
from nes_nb.study.design import Trial
from nes_nb.study.runner import Study
from nes_nb.training.store import Store
from nes_nb.training.workers import Workers

ROOT = Path(__file__).parents[1]
GUIDE = dict(
    re.findall(
        r"^## ([^\n]+)\n(?:(?!^## ).)*?```python\n(.*?)```",
        (ROOT / "nbs/guide/extending.md").read_text("utf-8"),
        re.S | re.M,
    )
)
FAST = {"M": 2, "preset": "smoke", "cells": 1, "figures": False, "workers": 1}
MINE = ["skip", "sep3", "bottleneck"]
pytestmark = pytest.mark.usefixtures("in_tmp", "own_tables")


def cell(code, namespace=None):
    """Run code as a notebook does: with no file behind it, and nothing for a worker to import."""
    exec(code, namespace := namespace or {"__name__": "__main__"})
    return namespace


def small(code, tiny_file):
    """An example's code, with its search on a few images."""
    return code.replace("nes.search(", f"nes.search({tiny_file!r}, cells=1, figures=False, ")


def defined(title):
    """An example of the guide, up to its run."""
    return cell(GUIDE[title].partition("\nrun = ")[0])


def nll(run):
    return run.metrics["test"]["nll"]


def stored():
    return {path: path.stat().st_mtime_ns for path in Path("runs/store").glob("*/*/record.json")}


def test_the_guides_examples_are_short():
    assert len(GUIDE) == 6 and max(len(code.splitlines()) for code in GUIDE.values()) <= 20


@pytest.mark.parametrize(
    ("title", "old", "new"),
    [("An operation", "nn.GELU()", "nn.Tanh()"), ("A loss", "gamma = 2.0", "gamma = 1.0")],
)
def test_an_example_runs_on_two_workers_and_an_edit_takes_effect(
    title, old, new, tiny_file, monkeypatch
):
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_, **__: pytest.fail("Not on a worker."))
    code = small(GUIDE[title], tiny_file)
    first, before = cell(code)["run"], stored()
    assert cell("# a remark\n" + code)["run"].folder == first.folder and stored() == before
    edited = cell(code.replace(old, new))["run"]
    assert edited.folder != first.folder and nll(edited) != nll(first)


def test_the_searcher_runs_on_two_workers_and_an_edit_takes_effect(tiny_file, monkeypatch):
    def weights(code, **options):
        cell(code.partition("\nrun = ")[0])
        options |= {"cells": 1}
        study = Study(dataset=tiny_file, preset="smoke", seeds=2, workers=2, options=options)
        trials = [Trial("tempered", 2, seed) for seed in study.seeds]
        table = study.table("t", trials, lambda c, _: [{"w": c.trace["search"][-1]["weights"]}])
        return [*table.w]

    code = GUIDE["A one-shot searcher"]
    run = cell(small(code, tiny_file))["run"]
    assert "temperature=0.5" in run.describe_settings()
    monkeypatch.setattr("nes_nb.study.design.estimate", lambda _: 0)  # it times a few steps here
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_, **__: pytest.fail("Not on a worker."))
    first, before = weights(code), stored()
    assert weights(code, temperature=1) == first and stored() == before
    assert weights(code, temperature=0.5) != first
    assert weights(code.replace('"alpha"] /', '"alpha"].tanh() * 3 /')) != first


def test_the_pool_method_runs_is_counted_and_reuses_the_store_after_an_edit(tiny_file):
    code = small(GUIDE["A pool method"], tiny_file).replace('"smoke"', '"smoke", workers=1')
    first, before = cell(code)["run"], stored()
    edited = cell(code.replace('"climb"', '"again"'))["run"]
    pools = [[entry["hash"] for entry in run.trace["pool"]] for run in (first, edited)]
    assert pools[0][:4] == pools[1][:4] and pools[0][4:] != pools[1][4:]
    assert before.items() < stored().items()
    assert networks(settings_for("hill-climb", preset="smoke", pool_size=9)) == (9, 0)
    with pytest.raises(ValueError, match="random is 'some'.*integer"):
        nes.search(method="hill-climb", random="some")
    with pytest.raises(ValueError, match="Unknown setting 'random'"):
        nes.search(method="nes-rs", random=3)


def test_the_curves_reach_tensorboard(tiny_file):
    run = cell(small(GUIDE["Watching a run"], tiny_file))["run"]
    log, job = EventAccumulator("logs").Reload(), run.result["candidates"][0]["hash"]
    curve = [event.value for event in log.Scalars(f"network val_nll/{job}")]
    assert curve == pytest.approx([line["val_nll"] for line in run.trace["training"][0]])
    assert any(tag.startswith("supernet nll/") for tag in log.Tags()["scalars"])


def test_callbacks_hear_every_epoch_of_workers_once_and_in_order(tiny):
    heard, options = [], FAST | {"workers": 2, "pool_size": 3, "epochs": 3}
    run = nes.search(tiny, "nes-rs", callbacks=[heard.append], **options)
    for entry in run.trace["pool"]:
        assert [line["epoch"] for line in heard if line["job"] == entry["hash"]] == [1, 2, 3]
    assert len(heard) == 9 and nes.search(tiny, "nes-rs", **options).folder == run.folder


def test_the_members_are_the_ensembles():
    found = cell(GUIDE["Looking inside"].replace('"smoke"', '"smoke", mirror=True, figures=False'))
    model, images = found["run"].model, found["images"]
    torch.testing.assert_close(torch.stack([one(images) for one in model.members()]), model(images))
    assert [one.head for one in model.members()] == [*model.networks[0].heads]


@pytest.mark.parametrize("method", ["drnas", "pcdarts", "randomnas"])
def test_the_saved_supernet_is_the_one_that_was_searched(method, tiny, make_searcher, tmp_path):
    defined("An operation")
    run = nes.search(tiny, method, ops=MINE, **FAST | {"figures": True})
    kind, ops = BUILT_IN[method].searcher, tuple(run.settings["ops"])
    searcher = make_searcher(kind, M=2, cells=1, ops=ops)
    assert run_search(searcher, tmp_path / "c.pt")["cells"] == run.architectures
    images, net = tiny.test.images, searcher.net
    if method == "randomnas":
        expected = net.sampled(net.features(images), searcher.conclude()[0])
    else:
        expected = searcher.probe(images)
    torch.testing.assert_close(run.supernet().train()(images), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "method", sorted(set(BUILT_IN) - {"given", "auto", "deepens-fixed", "mhe-conv"})
)
def test_every_method_keeps_to_the_chosen_operations(method, tiny):
    defined("An operation")
    options = FAST | {"epochs": 1, "pool_size": 4, "evolve_severity": 0, "batch_size": 64}
    with warnings.catch_warnings(action="ignore"):
        run = nes.search(tiny, method, ops=["conv3", "bottleneck"], **options)
    assert {*re.findall(r"(\w+)@", " ".join(run.architectures))} == {"conv3", "bottleneck"}
    scores = nes.load(run.folder).evaluate(tiny.test.images, tiny.test.labels)
    assert scores["plain"]["nll"] == pytest.approx(nll(run), rel=1e-4)


@pytest.mark.parametrize("space", ["darts", "nb201"])
def test_an_operation_works_in_the_other_spaces_and_must_be_there_to_load(space, tiny):
    defined("An operation")
    options = FAST | {"space": space, "figures": True, "ops": "conv3,bottleneck", "epochs": 1}
    run = nes.search(tiny, "deepens-sample", **options)
    assert "bottleneck" in run.architectures[0] and run.figures("cells")["cells"].path.exists()
    cell(GUIDE["An operation"].partition("\nrun = ")[0].replace("GELU", "Tanh"))
    with pytest.warns(UserWarning, match="bottleneck is not the code"):
        nes.load(run.folder)
    del OPERATIONS["bottleneck"]
    with pytest.raises(ValueError, match="'bottleneck'.*register"):
        nes.load(run.folder)


def test_new_operations_are_the_same_fused_and_plain():
    defined("An operation")
    sizes = {"shape": (1, 7, 7), "classes": 3, "backbone": "stem", "channels": 8, "cells": 2}
    layout = Layout(heads=2, ops=("max_pool_3x3", "conv_3x3", "bottleneck"), **sizes)
    torch.manual_seed(0)
    alive = torch.rand(2, 14, 3).argsort(2) > 0
    plain, fused = PlainSupernet(layout, 2, alive), FusedSupernet(layout, 2, alive)
    fused.load_state_dict(pack(fused, plain.state_dict()))
    inputs = torch.randint(256, (5, 1, 7, 7), dtype=torch.uint8), torch.rand(2, 14, 3) * alive
    outputs = [net(*inputs) for net in (plain, fused)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    sum(outputs).square().sum().backward()
    theirs, ours = ({k: p.grad for k, p in net.named_parameters()} for net in (plain, fused))
    torch.testing.assert_close(unpack(fused, ours), theirs, atol=2e-3, rtol=2e-3)


def test_widening_keeps_what_new_operations_have_learnt(make_searcher):
    defined("An operation")
    searcher = make_searcher(nes.DrNAS, ops=("conv_3x3", "bottleneck"), search_epochs=2, cells=1)
    searcher.step(searcher.split.images, searcher.split.labels)
    narrow = copy.deepcopy(unpack(searcher.net, searcher.net.state_dict()))
    searcher.begin_epoch(1)
    wide = unpack(searcher.net, searcher.net.state_dict())
    grown = [name for name in narrow if wide[name].shape != narrow[name].shape]
    assert {re.search(r"ops\.(\w+)", name)[1] for name in grown} == {"conv_3x3", "bottleneck"}
    for name in grown:
        assert wide[name][tuple(map(slice, narrow[name].shape))].equal(narrow[name])
        assert torch.isin(wide[name], narrow[name]).all()


def test_a_loss_is_what_trains_and_what_steers_the_search(tiny):
    def same(logits, labels):
        return nes.ensemble_loss(logits, labels)

    plain, own, alone = (nes.search(tiny, loss=f, **FAST) for f in (None, same, nes.member_loss))
    assert nll(plain) == nll(own) != nll(alone)
    assert plain.trace["search"][-1]["weights"] != alone.trace["search"][-1]["weights"]
    assert nes.search(tiny, loss="nes_nb:member_loss", **FAST).folder == alone.folder
    with pytest.raises(ValueError, match=r"returns shape \(2, 32\).*Take a mean"):
        nes.search(tiny, loss=lambda logits, labels: logits.sum(2), **FAST)
    with pytest.warns(UserWarning, match="ignores label_smoothing"):
        assert nes.search(tiny, loss=same, label_smoothing=0.1, **FAST).folder == own.folder


def test_an_own_setting_is_tuned_and_the_time_limit_times_the_own_searcher(tiny, monkeypatch):
    kind = defined("A one-shot searcher")["Tempered"]
    settings = settings_for("tempered", preset="smoke", M=2, cells=1)
    context = nes.Context(settings, Workers(Store("runs/store", tiny, "cpu")))
    table = tune(context, Tuning(trials=3, ranges={"temperature": (0.1, 10)}))
    assert table.temperature.nunique() == 3 and 1 in {*table.temperature}
    before = stored()
    nes.search(tiny, "tempered", **FAST, **incumbent(table))
    assert stored() == before
    timed = []
    monkeypatch.setattr(
        "nes_nb.job.time_limit.pace_of", lambda job, _: timed.append(job) or (0.01, 0)
    )
    nes.search(tiny, "tempered", temperature=3, time_limit=20, **FAST)
    assert timed[-1].searcher is kind and timed[-1].strategy.own_settings == {"temperature": 3}


def test_a_searcher_inside_a_policy_is_hashed_too(tiny):
    def run(kind):
        nes.register("mine", nes.Method(lambda context: one_shot(context, kind), "one-shot", True))
        return nes.search(tiny, "mine", **FAST).trace["search"][-1]["loss"]

    assert run(nes.PCDarts) != run(nes.DrNAS)


@pytest.mark.parametrize(
    ("method", "ignored"),
    [
        ("drnas", {"pool_size": 50, "selection": "stacked", "samples": 7, "stop_lag": 1}),
        ("pcdarts", {"keep_ops": 2, "final_divisor": 8}),
        ("randomnas", {"hessian_every": 1, "arch_lr": 0.5}),
        ("nes-rs", {"search_epochs": 9, "diversity_weight": 50, "population": 2}),
        ("nes-bo", {"asynchronous": True}),
        ("headwise", {"early_stop": True}),
        ("mhe-sample", {"partition": "gpu", "job_minutes": 5}),
    ],
)
def test_an_ignored_setting_is_named_and_repeats_nothing(method, ignored, tiny):
    options = FAST | {"train_size": len(tiny.train)}
    plain, before = nes.search(tiny, method, **options), stored()
    with pytest.warns(UserWarning, match="ignores " + ", ".join(ignored)):
        assert nes.search(tiny, method, **options, **ignored).folder == plain.folder
    with warnings.catch_warnings(action="error"):
        assert nes.search(tiny, **plain.settings).folder == plain.folder
    assert stored() == before


@pytest.mark.parametrize("method", sorted(set(BUILT_IN) - {"given", "auto"}))
def test_a_record_names_every_setting_that_changes_what_its_method_asks_for(method, tiny):
    from nes_nb.registry import STRATEGY_SETTINGS, unread_settings
    from nes_nb.searchers.dry_run import dry_run

    def asked(**changes):
        s = settings_for(method, **base | changes)
        dry = dry_run(BUILT_IN[method].policy, s, Store("unused", tiny, "cpu"))
        return [*dry.jobs], dry.severities, dry.trace.get("picks")

    base = {"preset": "smoke", "M": 2, "pool_size": 4}
    base |= {"architecture": "wrn-block"} if method == "deepens-fixed" else {}
    others = {"pool_size": 5, "selection": "top-m", "select_severity": 2, "population": 2}
    others |= {"parents": 1, "brood": 2, "evolve_severity": 1, "stratify": True, "base_heads": 1}
    others |= {"head_epochs": 1, "joint_epochs": 1, "warm_lr_factor": 0.5, "search_epochs": 6}
    unread = unread_settings(settings_for(method, **base)) - STRATEGY_SETTINGS
    plain = asked()
    assert {k for k, v in others.items() if asked(**{k: v}) == plain} >= unread & others.keys()


def test_pretrained_is_no_setting(tiny):
    with pytest.raises(ValueError, match="backbone='timm/"):
        nes.search(tiny, pretrained="timm/resnet18.a1_in1k")


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.power, self.early = nn.Conv2d(3, 6, 8, 8), 1, False

    def forward(self, x):
        first = self.conv(x)
        second = first.tanh() ** self.power
        return first if self.early else second


def test_what_a_backbone_computes_is_hashed(tiny):
    mine, runs = Scaled(), []
    for mine.power, mine.early in [(1, False), (3, False), (3, True), (1, False)]:
        runs.append(run := nes.search(tiny, "mhe-sample", backbone=mine, **FAST))
        scores = run.model.evaluate(tiny.test.images, tiny.test.labels)
        assert scores["plain"]["nll"] == pytest.approx(nll(run), rel=1e-4)
    assert len({run.folder for run in runs}) == 3 and runs[0].folder == runs[3].folder


def test_each_trial_gets_its_own_backbone_and_tuning_keeps_a_module():
    options = {"backbone": (mine := Scaled()), "image_size": 8, "cells": 1, "epochs": 1}
    study = Study(preset="smoke", options=options, workers=1)
    changes = [{}, {"finetune": True}, {"backbone_size": 24}, {"backbone": Scaled()}]
    trials = [Trial("mhe-sample", 1, 0, change) for change in changes]
    table = study.table("t", trials, lambda _, c: [c.members[0].network.pretrained.model_dump()])
    assert [*table.frozen] == [True, False, True, True] and table["size"][2] == "(24, 24)"
    assert table.weights[0] == table.weights[1] != table.weights[3]
    settings, store = study.open(study.settings(Trial("drnas", 1, 0)), mine)
    search = search_job(nes.Context(settings, Workers(store)), arch_lr=0.01)
    assert isinstance(search.layout.pretrained.module, Scaled)


def test_data_that_was_edited_in_place_is_other_data(tiny):
    data = replace(tiny, train=replace(tiny.train, images=tiny.train.images.clone()))
    first = nes.search(data, "mhe-sample", **FAST)
    data.train.images[:] = 255 - data.train.images
    edited, fresh = (nes.search(one, "mhe-sample", **FAST) for one in (data, replace(data)))
    assert first.folder != edited.folder == fresh.folder and nll(first) != nll(edited)


def test_force_does_the_work_again_and_keeps_the_old_run_until_then(tiny):
    def loss(logits, labels):
        return nes.ensemble_loss(logits, labels) * float(Path("weight").read_text())

    options = FAST | {"loss": loss, "run_dir": "runs/a", "figures": True}
    Path("weight").write_text("1")
    first = nes.search(tiny, **options)
    picture = first.figures("training")["training"].path.read_bytes()
    Path("runs/a/notes.txt").write_text("mine")
    Path("weight").write_text("oops")
    assert nes.search(tiny, **options).result == first.result
    with pytest.raises(ValueError, match="oops"):
        nes.search(tiny, **options, force=True)
    assert nes.Run("runs/a").result == first.result
    Path("weight").write_text("0.1")
    again = nes.search(tiny, **options, force=True)
    assert nll(again) != nll(first) and Path("runs/a/notes.txt").exists()
    assert again.figures("training")["training"].path.read_bytes() != picture
    with pytest.raises(ValueError, match="epochs: 2 there, 1 now"):
        nes.search(tiny, **options, epochs=1, force=True)


def test_a_named_folder_is_replaced_after_an_edit_only_by_force(tiny):
    options = FAST | {"method": "mhe-sample", "run_dir": "runs/a"}
    first = nes.search(tiny, loss=lambda z, y: nes.ensemble_loss(z, y), **options)
    options["loss"] = lambda z, y: 2 * nes.ensemble_loss(z, y)
    with pytest.raises(ValueError, match="(?s)force=True.*loss: its code has changed"):
        nes.search(tiny, **options)
    forced = nes.search(tiny, **options, force=True)
    assert nll(first) != nll(forced) and nes.search(tiny, **options).result == forced.result


def test_the_notebooks_take_extensions_and_a_chosen_few_methods(tiny_file, monkeypatch):
    titles = ("An operation", "A loss", "A one-shot searcher")
    Path("mine.py").write_text("\n".join(GUIDE[one].partition("\nrun = ")[0] for one in titles))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    options = {"ops": MINE, "loss": "mine:focal", "cells": 1}
    shared = {"dataset": tiny_file, "extensions": "mine", "preset": "smoke"}
    compare = {"methods": "tempered", "sizes": 3, "seeds": 2, "workers": 2, "output_dir": "out"}
    compare["options"] = options | {"temperature": 0.5}
    papermill.execute_notebook(ROOT / "nbs/07_compare.ipynb", "a.ipynb", shared | compare)
    table = Path("out/table2.md").read_text("utf-8").splitlines()[2:]
    assert [row.split("|")[1].strip() for row in table] == ["MHE-Sample", "Tempered DARTS"]
    before, search = stored(), {"method": "tempered", "own_settings": {"temperature": 0.5}}
    papermill.execute_notebook(ROOT / "nbs/05_search.ipynb", "b.ipynb", shared | options | search)
    assert stored() == before and "loss=focal" in str(nbformat.read("b.ipynb", 4))


def test_a_worker_refuses_a_file_that_was_edited_and_not_reloaded(tiny, monkeypatch):
    text = "def loss(z, y):\n    return z.square().mean() * {}\n"
    Path("my_losses.py").write_text(text.format(1))
    monkeypatch.syspath_prepend(Path.cwd())
    module, options = importlib.import_module("my_losses"), FAST | {"workers": 2, "pool_size": 2}
    Path("my_losses.py").write_text(text.format(0.5))
    with pytest.raises(ValueError, match="other code for 'loss'.*reload"):
        nes.search(tiny, "mhe-rs", loss=module.loss, **options)
    assert not stored()
    lock = threading.Lock()  # an operation that the run does not use is not sent
    nes.register_operation("unsent", lambda channels, stride: lock and nn.AvgPool2d(1, stride))
    nes.search(tiny, "mhe-rs", loss=importlib.reload(module).loss, **options)
    assert len(stored()) == 2


def test_old_weights_are_not_run_through_an_edited_operation_unnoticed(tiny):
    defined("An operation")
    run = nes.search(tiny, "pcdarts", ops=MINE, **FAST)
    for ops in (["conv3", "bottleneck"], None):
        nes.search(tiny, "nes-rs", ops=ops, pool_size=2, **FAST)
    cell(GUIDE["An operation"].partition("\nrun = ")[0].replace("GELU", "Tanh"))
    with pytest.warns(UserWarning, match="bottleneck is not the code"):
        run.supernet()
    with pytest.warns(UserWarning, match="2 networks are left out"):
        assert len(from_store(Store("runs/store", tiny, "cpu")).names) == 2


def test_an_edit_of_shrunk_images_is_not_lost_to_the_larger_ones():
    data = nes.load_data(train_size=64, image_size=14)
    assert nes.load_data(data, train_size=32).unresized is not None
    data.test.images[:] = 7
    assert nes.load_data(data, image_size=10).test.images.unique().tolist() == [7]


class Dropping(Scaled):
    def forward(self, x):
        return nn.functional.dropout(self.conv(x), 0.5 / self.power, self.training)


def test_what_a_backbone_does_only_in_training_is_hashed_even_within_a_study():
    mine, study, found = Dropping(), Study(preset="smoke", options={"image_size": 8}), []
    trial = Trial("mhe-sample", 1, 0, {"backbone": mine, "finetune": True})
    for mine.power in (1, 2, 1):
        found.append(study.open(study.settings(trial), mine)[0].pretrained.code)
    assert found[0] == found[2] != found[1]


def test_a_loss_can_be_an_object_that_has_no_hash(tiny):
    @dataclass
    class Weighted:
        weight: float

        def __call__(self, logits, labels):
            return self.weight * nes.ensemble_loss(logits, labels)

    own, plain = (nes.search(tiny, "mhe-sample", loss=f, **FAST) for f in (Weighted(1), None))
    assert nll(own) == nll(plain)


def test_a_record_or_a_searcher_can_name_further_settings_to_ignore():
    class Plain(nes.PCDarts):
        @classmethod
        def reads(cls, s):
            return super().reads(s) - {"jsd_weight"}

    nes.register("plain", Plain)
    assert without_unread("plain", "", {"jsd_weight": 3})[1] == ["jsd_weight"]
    assert without_unread("hyperdeepens", "", {"weight_decay": 0.1})[1] == []
    given = {"weight_decay": 0.1, "architecture": "wrn-block"}
    assert without_unread("hyperdeepens", "", given)[1] == ["weight_decay"]


def test_force_breeds_anew(tiny):
    options = FAST | {"asynchronous": True, "pool_size": 4, "evolve_severity": 0}
    nes.search(tiny, "nes-re", **options)
    (note,) = Path("runs/store/births").glob("*/3.json")
    before = note.stat().st_mtime_ns
    nes.search(tiny, "nes-re", force=True, **options)
    assert note.stat().st_mtime_ns > before


def test_tuned_own_settings_are_written_as_the_notebook_takes_them():
    defined("A one-shot searcher")
    with pytest.warns(UserWarning, match="-p backbone"):
        write_parameters(Path("a.yaml"), {"M": 2, "temperature": 0.5, "backbone": Scaled()})
    written = yaml.safe_load(Path("a.yaml").read_text())
    assert written == {"M": 2, "own_settings": {"temperature": 0.5}}

"""The CUDA path. The tests that are marked `gpu` need one, and `make gpu-check` runs them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import nes_nb as nes
from nes_nb import devices
from nes_nb.bench import steps as benchmark
from nes_nb.ensemble.model import predict_logits
from nes_nb.gpus import true_float32
from nes_nb.presets import resolve
from nes_nb.searchers.drnas import DrNAS
from nes_nb.searchers.hessian import hessian_product
from nes_nb.searchers.oneshot import run_search
from nes_nb.searchers.pcdarts import PCDarts
from nes_nb.searchers.randomnas import RandomNAS, member_scores
from nes_nb.space.fused import FusedSupernet
from nes_nb.space.layers import Layered
from nes_nb.space.ops import EXTRA_OPS, OPS, make_op
from nes_nb.training.features import Features
from nes_nb.training.loop import train_epochs

pytestmark = pytest.mark.usefixtures("in_tmp")
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
METHODS = ["pcdarts", "drnas", "randomnas", "nes-re"]
SMOKE = {"M": 2, "preset": "smoke", "figures": False}


@pytest.mark.parametrize("method", METHODS)
def test_a_search_stays_finite_in_mixed_precision(method, tiny, monkeypatch):
    given = SMOKE | {"device": "cpu", "workers": 1, "pool_size": 4}
    exact = nes.search(tiny, method, **given, run_dir="a/run")
    monkeypatch.setattr(devices, "half_dtype", lambda device: torch.bfloat16)
    rough = nes.search(tiny, method, **given, run_dir="b/run")
    assert 0 < abs(rough.metrics["test"]["nll"] - exact.metrics["test"]["nll"]) < 0.5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_extreme_dirichlets_stay_finite_in_mixed_precision(dtype, make_searcher, monkeypatch):
    searcher = make_searcher(DrNAS, M=2, cells=1, backbone="stem", batch_size=4, dirichlet_kl=0.1)
    searcher.begin_epoch(2)
    alpha, (batch,) = searcher.arch["alpha"], searcher.held_out_batches(1)
    alpha.detach()[0], alpha.detach()[1, :, 0] = -30, 1e5  # too small and too large for float16
    monkeypatch.setattr(devices, "half_dtype", lambda device: dtype)
    with devices.autocast(searcher.device):
        draws = searcher.mixture()[0]
    torch.testing.assert_close(draws.sum(2), torch.ones(2, 14))
    loss = searcher.held_out_loss(batch.images, batch.labels) + searcher.penalty()
    assert loss.dtype == torch.float32 and loss.isfinite()
    assert torch.autograd.grad(loss, alpha)[0].isfinite().all()


@pytest.mark.parametrize("kind", [PCDarts, DrNAS, RandomNAS])
def test_a_step_reads_no_value_and_makes_no_tensor_on_the_wrong_device(
    kind, make_searcher, monkeypatch
):
    """Tensors on the meta device have no values, and refuse to mix with those of the CPU."""
    for module in ("training.loop", "searchers.differentiable"):
        monkeypatch.setattr(f"nes_nb.{module}.autocast", lambda _: torch.enable_grad())
    searcher = make_searcher(kind, device="meta", warmup=0, M=2, cells=1, dirichlet_kl=0.1)
    searcher.begin_epoch(0)
    if kind is DrNAS:  # pruning reads values, and the meta device cannot draw gamma variables
        monkeypatch.setattr(torch, "_standard_gamma", lambda mass, **_: mass.clone())
        alive = torch.rand(2, 14, 7).argsort(2) < 2
        searcher.adopt(FusedSupernet(searcher.search.layout, 2, alive))
    assert searcher.step(searcher.split.images, searcher.split.labels).is_meta
    if kind is RandomNAS:
        cells = [searcher.sample(searcher.rng)]
        assert member_scores(searcher.net, cells, searcher.held_out_batches()).is_meta


class Convolutions(TorchDispatchMode):
    """Notes the precision that a GPU would give each convolution."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "convolution" in str(func):
            kinds = torch.backends.cudnn.conv, torch.backends.cuda.matmul
            self.seen.append(tuple(kind.fp32_precision for kind in kinds))
        return func(*args, **kwargs or {})


def test_the_hessian_takes_as_few_convolutions_off_the_cpu_as_on_it(make_searcher, monkeypatch):
    def count(device):
        searcher = make_searcher(PCDarts, device=device, M=1, cells=1, backbone="stem")
        net, alpha = searcher.net.requires_grad_(False), searcher.arch["alpha"]
        loss = net(searcher.split.images[:2], *searcher.mixture()).logsumexp(2).sum()
        product = hessian_product(loss, [alpha], torch.arange(alpha.numel(), device=device))
        with Convolutions() as watch:
            product(torch.ones(alpha.numel()))
        assert set(watch.seen) == {("ieee", "ieee")}
        return len(watch.seen)

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert count("meta") == (ours := count("cpu"))
    monkeypatch.setattr("nes_nb.space.ops._for_hessian", lambda *_: False)
    assert count("meta") > 1.5 * ours


def test_predictions_are_not_made_in_tf32(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    with true_float32():
        assert not torch.backends.cudnn.allow_tf32  # reading it fails if the flags disagree
    assert torch.backends.cudnn.allow_tf32
    with Convolutions() as watch:
        predict_logits(conv := torch.nn.Conv2d(1, 1, 1), torch.ones(1, 1, 2, 2))
        conv(torch.ones(1, 1, 2, 2))
    assert watch.seen[0] == ("ieee", "ieee") and watch.seen[1][0] == "tf32"


def test_cached_features_reach_a_gpu_through_pinned_memory(monkeypatch):
    class Labels:
        device = torch.device("cuda")

        def __getitem__(self, rows):
            return self

    def to(tensor, device, non_blocking=False):
        copies.append((tensor is pinned[-1], non_blocking))
        return tensor

    copies, pinned = [], [None]
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: pinned.append(tensor) or tensor)
    monkeypatch.setattr(torch.Tensor, "to", to)
    [*Features([np.ones((4, 3), "float16")], torch.arange(4), Labels()).batches(2)]
    assert copies == [(True, True)] * 4  # the features and the labels' rows, of two batches


@gpu
def test_batches_of_cached_features_do_not_wait_for_the_gpu():
    table = np.arange(8, dtype="float16")[:, None]
    features = Features([table], torch.arange(8), torch.arange(8, device="cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        batches = [*features.batches(4)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(x[:, 0].long().equal(labels) for x, labels in batches)


@gpu
def test_predictions_and_the_hessian_are_the_cpus(make_searcher):
    conv, x = torch.nn.Conv2d(64, 64, 3), torch.randn(8, 64, 16, 16)
    expected = predict_logits(conv, x)
    torch.testing.assert_close(predict_logits(conv.cuda(), x), expected, atol=2e-5, rtol=0)
    searchers = [make_searcher(PCDarts, device=name, M=2, cells=1) for name in ("cpu", "cuda")]
    cpu, cuda = (product(torch.ones(size)) for product, size in map(PCDarts.curvature, searchers))
    assert (cuda.cpu() - cpu).norm() < 0.01 * cpu.norm()


@gpu
def test_a_fine_tuned_backbones_pooling_has_the_cpus_gradient():
    trunk, found = Layered(torch.nn.Identity(), [torch.nn.AvgPool2d(3, 1, 1)]), []
    for device in ("cpu", "cuda"):
        x = torch.arange(200.0).view(2, 4, 5, 5).to(device, memory_format=torch.channels_last)
        found.append(torch.autograd.grad(trunk(x.requires_grad_()).square().sum(), x))
    torch.testing.assert_close(*found, check_device=False)


@gpu
@pytest.mark.filterwarnings("error:A step could not be replayed")
@pytest.mark.parametrize("kind", [PCDarts, DrNAS, "network"])
def test_cuda_graphs_learn_as_eager_steps_do(kind, make_searcher, make_context, monkeypatch):
    losses = []
    for choice in "01":
        monkeypatch.setenv("NES_NB_GRAPHS", choice)
        if kind == "network":
            context = make_context(drop_path=0.2, optimizer="muon", batch_size=8)
            context.store.device = torch.device("cuda")
            learner = context.draw(0, 2).learner(context.store)
        else:
            learner = make_searcher(kind, device="cuda", M=2, cells=1, batch_size=8)
        losses.append([line["loss"] for line in train_epochs(learner, 0, Path(f"{choice}.pt"))])
        assert bool(learner.graphs.replays) == (choice == "1")
    assert losses[1] == pytest.approx(losses[0], rel=0.15)


@gpu
@pytest.mark.filterwarnings("error:A step could not be replayed")
def test_transfer_heads_replay_and_repeat_exactly(tiny, hub_folder, outcome, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setenv("NES_NB_GRAPHS", "1")
    given = SMOKE | {"backbone": str(hub_folder()), "backbone_size": 16, "deterministic": True}
    runs = [nes.fit(tiny, **given, workers=1, run_dir=f"{name}/run") for name in "ab"]
    assert len(runs[0].trace["pool"]) == 8 and outcome("a/run") == outcome("b/run")


@gpu
def test_workers_share_a_card(tiny):
    run = nes.search(tiny, "nes-rs", **SMOKE, pool_size=3, workers=3, device="cuda:0")
    assert len(run.trace["pool"]) == 3 and np.isfinite(run.metrics["test"]["nll"])


@gpu
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("name", OPS + EXTRA_OPS)
def test_an_operation_has_the_cpus_outputs_and_gradients(name, stride):
    op, x, found = make_op(name, 8, stride).double(), torch.randn(4, 8, 9, 7).double(), []
    for device in map(torch.device, ("cpu", "cuda")):
        moved = x.to(device, memory_format=torch.channels_last).requires_grad_()
        y = devices.place(op, device)(moved)
        found.append([y, *torch.autograd.grad(y.sin().sum(), [moved, *op.parameters()])])
    torch.testing.assert_close(*found, check_device=False)


@gpu
@pytest.mark.parametrize("method", METHODS)
def test_a_model_from_a_gpu_loads_on_the_cpu(method, tiny):
    run = nes.search(tiny, method, **SMOKE)
    model = nes.load(run.folder)
    assert run.result["hardware"]["device"] != "cpu"
    assert not model.training and all(parameter.is_cpu for parameter in model.parameters())
    probs = model.predict_proba(tiny.test.images, calibrated=False)
    nll = -np.log(probs[np.arange(len(probs)), tiny.test.labels]).mean()
    assert nll == pytest.approx(run.metrics["test"]["nll"], abs=0.01)


@gpu
@pytest.mark.parametrize("method", METHODS)
def test_the_deterministic_mode_repeats_exactly(method, tiny, outcome):
    for name in "ab":
        nes.search(tiny, method, **SMOKE, deterministic=True, workers=1, run_dir=f"{name}/run")
    assert outcome("a/run") == outcome("b/run")


@gpu
@pytest.mark.parametrize("kind", [PCDarts, DrNAS, RandomNAS])
def test_a_step_does_not_wait_for_the_gpu(kind, make_searcher):
    if devices.half_dtype(torch.device("cuda")) == torch.float16:
        pytest.skip("loss scaling has to look for overflows")
    searcher = make_searcher(kind, device="cuda", warmup=0, dirichlet_kl=0.1)
    searcher.begin_epoch(2)
    searcher.step(searcher.split.images, searcher.split.labels)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = searcher.step(searcher.split.images, searcher.split.labels)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@gpu
@pytest.mark.filterwarnings("error:The compiled supernet failed")
def test_compiled_steps_learn_as_eager_steps_do(make_searcher):
    eager, compiled = (make_searcher(PCDarts, device="cuda", M=2, warmup=0) for _ in range(2))
    compiled.passes.compile()
    losses = []
    for searcher in (eager, compiled):
        torch.manual_seed(0)
        batch = searcher.split.images, searcher.split.labels
        losses.append(torch.stack([searcher.step(*batch) for _ in range(8)]))
    assert losses[1][-1] < losses[1][0]
    torch.testing.assert_close(*losses, atol=0, rtol=0.1)


@gpu
@pytest.mark.filterwarnings("error:The compiled supernet failed")
def test_a_compiled_search_prunes_measures_its_hessian_and_resumes_on_the_cpu(
    make_searcher, monkeypatch, tmp_path
):
    given = {"M": 2, "cells": 1, "batch_size": 8, "hessian_every": 2}
    monkeypatch.setenv("NES_NB_COMPILE", "1")
    searcher = make_searcher(DrNAS, device="cuda", **given)
    record = run_search(searcher, tmp_path / "checkpoint.pt")
    assert searcher.passes.compiled and np.isfinite(record["history"][-1]["eigenvalue"])
    monkeypatch.setenv("NES_NB_COMPILE", "0")
    resumed = run_search(make_searcher(DrNAS, **given), tmp_path / "checkpoint.pt")
    assert resumed["cells"] == record["cells"]


@gpu
def test_the_benchmarks_search_rows_run():
    given = resolve("drnas", "smoke", M=2, cells=1), (3, 8, 8), 10, torch.device("cuda"), 1
    row = benchmark.search_step(*given, pruned=True)
    assert row["peak_mb"] > 0 < row["baseline_peak_mb"] and 0 < row["matmul_share"] < 1
    assert benchmark.scoring(*given, timed=(2, 4))["ratio"] > 0
    assert len(benchmark.projection(*given, images=200)["runs"]) == 4


@gpu
@pytest.mark.parametrize("when", ["always", "while recording"])  # last: this one breaks a recording
def test_a_step_that_waits_for_the_gpu_falls_back(when, make_context, monkeypatch):
    def loss(logits, labels):
        if when == "always" or torch.cuda.is_current_stream_capturing():
            labels.max().item()
        return logits.square().mean() / 100

    monkeypatch.setenv("NES_NB_GRAPHS", "1")
    context = make_context(loss=loss, drop_path=0.2, batch_size=4)
    context.store.device = torch.device("cuda")
    with pytest.warns(UserWarning, match="could not be replayed"):
        assert len(train_epochs(context.draw(0).learner(context.store), 0, Path("a.pt"))) == 2

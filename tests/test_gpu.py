"""The CUDA path. Only the first three tests run without a GPU."""

import numpy as np
import pytest
import torch

import nes_nb as nes
from nes_nb import devices
from nes_nb.bench import steps as benchmark
from nes_nb.presets import resolve
from nes_nb.searchers.drnas import DrNAS
from nes_nb.searchers.oneshot import run_search
from nes_nb.searchers.pcdarts import PCDarts
from nes_nb.searchers.randomnas import RandomNAS, member_scores
from nes_nb.space.fused import FusedSupernet
from nes_nb.space.ops import EXTRA_OPS, OPS, make_op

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
    searcher = make_searcher(kind, device="meta", warmup=0, M=2, cells=1)
    searcher.begin_epoch(0)
    if kind is DrNAS:  # pruning reads values, and the meta device cannot draw gamma variables
        monkeypatch.setattr(torch, "_standard_gamma", lambda mass, **_: mass.clone())
        alive = torch.rand(2, 14, 7).argsort(2) < 2
        searcher.adopt(FusedSupernet(searcher.search.layout, 2, alive))
    assert searcher.step(searcher.split.images, searcher.split.labels).is_meta
    if kind is RandomNAS:
        cells = [searcher.sample(searcher.rng)]
        assert member_scores(searcher.net, cells, searcher.held_out_batches()).is_meta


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
    searcher = make_searcher(kind, device="cuda", warmup=0)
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
def test_replayed_graphs_learn_as_eager_steps_do(make_searcher):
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

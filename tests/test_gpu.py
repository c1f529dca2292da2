"""The CUDA path. Only the first two tests run without a GPU."""

import numpy as np
import pytest
import torch

import nes_nb as nes
from nes_nb import devices
from nes_nb.searchers.drnas import DrNAS
from nes_nb.searchers.pcdarts import PCDarts
from nes_nb.searchers.randomnas import RandomNAS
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


@pytest.mark.parametrize("kind", [PCDarts, RandomNAS])
def test_a_step_reads_no_value_and_makes_no_tensor_on_the_wrong_device(
    kind, make_searcher, monkeypatch
):
    """Tensors on the meta device have no values, and refuse to mix with those of the CPU."""
    for module in ("training.loop", "searchers.differentiable"):
        monkeypatch.setattr(f"nes_nb.{module}.autocast", lambda _: torch.enable_grad())
    searcher = make_searcher(kind, device="meta", warmup=0, M=2, cells=1)
    searcher.begin_epoch(0)
    assert searcher.step(searcher.split.images, searcher.split.labels).is_meta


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

import os
import shutil
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from mmseg_mining.ops import scan_cpu, scan_routes, selective_scan
from tests.helpers import ROOT
from tests.ops.reference import assert_matches_recurrence, make_inputs, recurrence

BACKENDS = ["cpu", "portable"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("extras", [True, False])
@pytest.mark.parametrize(
    "shape",
    [
        (1, 1, 1, 1),
        (2, 5, 33, 3),
        (1, 64, 64, 16),
        (3, 140, 71, 16, ((2,), (2,))),
        (2, 12, 9, 4, ((2,), (3,))),
        (2, 8, 17, 4, ((), (4,))),
        (1, 4, 1500, 16),
    ],
)
def test_values_and_every_gradient_match_the_recurrence(shape, extras, backend):
    assert_matches_recurrence(make_inputs(*shape, extras=extras), backend, softplus=extras)


@pytest.mark.parametrize("backend", BACKENDS)
def test_decay_far_below_float32_is_harmless(backend):
    inputs = make_inputs(1, 6, 200, 4, extras=False)
    inputs["A"][:3] *= 5000
    assert_matches_recurrence(inputs, backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_half_precision_is_rounded_only_at_the_end(backend, dtype, rtol):
    inputs = make_inputs(2, 8, 300, 16, extras=False)
    inputs = {name: x if name == "A" else x.to(dtype) for name, x in inputs.items()}
    with torch.autocast("cpu", torch.bfloat16):
        y = selective_scan(**inputs, backend=backend)
    expected = recurrence(**{name: x.double() for name, x in inputs.items()})
    assert y.dtype == dtype
    torch.testing.assert_close(y.double(), expected, rtol=rtol, atol=1e-4)


def test_float64_stays_float64():
    inputs = {name: x.double() for name, x in make_inputs(1, 3, 20, 2, extras=False).items()}
    torch.testing.assert_close(
        selective_scan(**inputs), recurrence(**inputs), rtol=1e-12, atol=1e-12
    )


@pytest.mark.parametrize("name", ["u", "delta", "A", "B", "C"])
def test_nan_is_not_hidden(name):
    inputs = make_inputs(1, 3, 5, 2, extras=False)
    inputs[name].view(-1)[0] = torch.nan
    assert selective_scan(**inputs).isnan().any()


def test_routes_with_a_shared_input_agree_between_back_ends():
    torch.manual_seed(0)
    inputs = [torch.randn(2, 45, 1, 70), torch.rand(2, 45, 3, 70), -torch.rand(3, 70, 4)]
    inputs = [x.requires_grad_() for x in (*inputs, *torch.randn(2, 2, 45, 3, 4))]
    routes = torch.stack([torch.randperm(45) for _ in range(3)])
    ys = [scan_routes(*inputs, routes, backend=backend) for backend in BACKENDS]
    results = [(y, *torch.autograd.grad(F.silu(y).sum(), inputs)) for y in ys]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="it cannot checkpoint on the meta device")
def test_the_kernel_is_the_cpu_default_and_other_devices_take_the_portable_path(monkeypatch):
    launches = []
    monkeypatch.setattr(scan_cpu, "_launch", lambda *arguments: launches.append(arguments))
    inputs = make_inputs(1, 4, 9, 2)
    assert selective_scan(**{name: x.to("meta") for name, x in inputs.items()}).shape == (1, 4, 9)
    assert not launches
    selective_scan(**inputs)
    assert launches


@pytest.mark.parametrize("name", ["delta", "A", "B", "C"])
def test_wrong_shapes_are_refused(name):
    inputs = make_inputs(2, 4, 9, 2)
    inputs[name] = inputs[name][:1]
    with pytest.raises(ValueError, match=name):
        selective_scan(**inputs)


def test_torch_keeps_its_thread_count():
    program = (
        "import torch; from mmseg_mining.ops import selective_scan; torch.set_num_threads(1);"
        "x = torch.ones(1, 2, 2); selective_scan(x, x, -x[0], x, x); print(torch.get_num_threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1"


@pytest.mark.parametrize("backend", BACKENDS)
def test_softplus_is_exact_from_tiny_steps_to_large_ones(backend):
    raw = torch.linspace(-30, 100, 2000).view(1, -1, 1).requires_grad_()
    one = torch.ones(1, 1, 1)
    y = selective_scan(
        raw * 0 + 1, raw, -torch.ones(2000, 1), one, one, None, None, None, True, backend=backend
    )
    exact = raw.detach().double()
    torch.testing.assert_close(y.double(), exact.exp().log1p(), rtol=3e-6, atol=0)
    (slope,) = torch.autograd.grad(y.sum(), raw)
    torch.testing.assert_close(slope.double(), exact.sigmoid(), rtol=3e-6, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_read_only_install_works_and_caches_where_it_can(tmp_path, home_is_writable):
    # Files where the folders should be stop root too, as permissions would not.
    package = tmp_path / "mmseg_mining"
    shutil.copytree(ROOT / "mmseg_mining/ops", package / "ops", ignore=lambda *_: ["__pycache__"])
    for path in ("__init__.py", "ops/__pycache__"):
        (package / path).touch()
    (tmp_path / "home").mkdir() if home_is_writable else (tmp_path / "home").touch()
    program = (
        "import torch; from mmseg_mining.ops import scan_cpu, selective_scan;"
        "x = torch.ones(1, 1, 1); y = selective_scan(2 * x, x, -x[0], x, x);"
        "print(y.item(), sum(len(x.stats.cache_hits) for x in scan_cpu.FORWARD), "
        "scan_cpu.__file__)"
    )
    env = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    for hits in range(1 + home_is_writable):
        printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
        assert printed.strip() == f"2.0 {hits} {package / 'ops/scan_cpu.py'}"

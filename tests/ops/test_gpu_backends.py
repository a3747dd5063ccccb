"""The back ends for GPUs. With none at hand, Triton's kernel runs in its interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec
from types import ModuleType

import pytest
import torch

from mmseg_mining.ops import scan_backends, selective_scan
from mmseg_mining.ops.scan_backends import backend_for, fault_of
from tests.ops.reference import assert_matches_recurrence, make_inputs, recurrence

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
needs_triton = pytest.mark.skipif(
    not (find_spec("triton") and (DEVICE.type == "cuda" or os.environ.get("TRITON_INTERPRET"))),
    reason="torch brings Triton on Linux, and it needs a GPU or its interpreter",
)

COMPILE = """
import sys, triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from mmseg_mining.ops import scan_triton as scan

for capability, dtype in ((80, "fp32"), (80, "fp16"), (90, "fp32"), (90, "bf16")):
    for kernel in (scan.forward_kernel, scan.backward_kernel):
        options = scan.tile_shape(16, True) | {"SOFTPLUS": True, "KEEP_STATES": True, "u_groups": 1}
        constants = {name: options[name] for name in kernel.arg_names if name in options}
        types = dict.fromkeys(["u", "dt", "B", "C"], f"*{dtype}") | {"routes": "*i64"}
        types |= dict.fromkeys(["length", "groups", "u_groups", "dim", "N"], "i32")
        types |= dict.fromkeys(constants, "constexpr")
        source = ASTSource(kernel, {n: types.get(n, "*fp32") for n in kernel.arg_names}, constants)
        target = GPUTarget("cuda", capability, 32)
        compiled = triton.compile(source, target, {"num_warps": options["num_warps"]})
        assert compiled.asm["cubin"] and f"sm_{capability}" in compiled.asm["ptx"]
        print(capability)
"""


@pytest.fixture(autouse=True)
def _no_earlier_choice():
    backend_for.cache_clear()
    yield
    backend_for.cache_clear()


@pytest.fixture
def mamba_ssm(monkeypatch):
    """Stands in for the package, which needs CUDA, with the recurrence that it documents."""
    module = ModuleType("selective_scan_interface")
    module.selective_scan_fn = recurrence
    monkeypatch.setitem(sys.modules, "mamba_ssm.ops.selective_scan_interface", module)
    yield module
    sys.modules.pop("mmseg_mining.ops.scan_mamba", None)


@pytest.mark.slow
@needs_triton
@pytest.mark.parametrize("extras", [True, False])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 3, 70, 3), (2, 34, 17, 9, ((2,), (2,)))])
def test_tritons_values_and_every_gradient_match_the_recurrence(shape, extras):
    inputs = {name: x.to(DEVICE) for name, x in make_inputs(*shape, extras=extras).items()}
    assert_matches_recurrence(inputs, "triton", softplus=extras)


@needs_triton
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2)])
def test_triton_takes_half_precision(dtype, tolerance):
    inputs = make_inputs(1, 4, 70, 2, extras=False)
    ours = {
        k: x.to(DEVICE, None if k == "A" else dtype).requires_grad_() for k, x in inputs.items()
    }
    exact = {name: x.detach().double().requires_grad_() for name, x in ours.items()}
    results = [
        (y, *torch.autograd.grad(y.sum(), list(given.values())))
        for y, given in (
            (selective_scan(**ours, backend="triton"), ours),
            (recurrence(**exact), exact),
        )
    ]
    assert results[0][0].dtype == dtype
    for found, wanted in zip(*results, strict=True):
        assert (found - wanted).abs().max() <= tolerance * wanted.abs().max()


@pytest.mark.slow
@needs_triton
def test_triton_passes_its_trial_on_shuffled_routes():
    assert fault_of("triton", DEVICE, states=1) is None


@pytest.mark.slow
@needs_triton
def test_triton_compiles_for_ampere_and_hopper(tmp_path):
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", COMPILE], env=env, text=True)
    assert printed.split() == ["80"] * 4 + ["90"] * 4


def test_mamba_ssm_is_given_its_own_layout(mamba_ssm, monkeypatch):
    assert_matches_recurrence(make_inputs(2, 12, 9, 4, ((2,), (3,))), "mamba", softplus=True)
    monkeypatch.setenv("MMSEG_MINING_SCAN", "mamba")
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert backend_for(torch.device("cpu")).name == "mamba"
    assert torch.equal(state, torch.get_rng_state())


def wrong_gradient(u, *others, **options):
    return recurrence(2 * u - u.detach(), *others, **options)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda *a, **k: 1.01 * recurrence(*a, **k), "disagrees"),
        (lambda *a, **k: torch.nan * recurrence(*a, **k), "disagrees"),
        (wrong_gradient, "disagrees"),
        (None, "failed .TypeError"),
    ],
)
def test_a_faulty_back_end_is_passed_over_aloud(mamba_ssm, monkeypatch, function, reason):
    mamba_ssm.selective_scan_fn = function
    monkeypatch.setenv("MMSEG_MINING_SCAN", "mamba")
    with pytest.warns(UserWarning, match=f"cpu; not mamba, which {reason}"):
        assert_matches_recurrence(make_inputs(1, 4, 9, 2), None, softplus=True)


def test_a_gpu_with_no_working_kernel_takes_the_portable_path(monkeypatch):
    monkeypatch.setattr(scan_backends, "fault_of", lambda *_: "which failed")
    with pytest.warns(UserWarning, match="portable; not triton, which failed; not mamba"):
        assert backend_for(torch.device("cuda:0")).name == "portable"


@pytest.mark.parametrize("fault", [lambda *_: 1 / 0, lambda *given: given[-1].fill_(1)])
def test_a_cpu_kernel_that_numba_broke_gives_way_to_the_portable_path(monkeypatch, fault):
    monkeypatch.setattr("mmseg_mining.ops.scan_cpu._launch", fault)
    with pytest.warns(UserWarning, match="portable; not cpu, which (failed|disagrees)"):
        assert_matches_recurrence(make_inputs(1, 4, 9, 2), None, softplus=True)

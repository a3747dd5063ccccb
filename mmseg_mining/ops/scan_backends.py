"""Which back end scans on a device. Each must first match the portable path there."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module

import torch
from torch import Tensor

BACKENDS = ("cpu", "triton", "mamba", "portable")
PREFERENCE_VARIABLE = "MMSEG_MINING_SCAN"
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Choice:
    """The back end in use, and why each that came before it was passed over."""

    name: str
    passed_over: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return "; ".join([self.name, *(f"not {k}, {why}" for k, why in self.passed_over.items())])


def scan_by(backend: str) -> Callable[..., Tensor]:
    if backend not in BACKENDS:
        raise ValueError(f"the scan's back ends are {', '.join(BACKENDS)}, not '{backend}'")
    return import_module(f"mmseg_mining.ops.scan_{backend}").scan


@cache
def backend_for(device: torch.device, states: int = 16, gradients: bool = True) -> Choice:
    """Each state size gets its own trial. For inference, no backward kernel is compiled."""
    preferred = os.environ.get(PREFERENCE_VARIABLE)
    usual = {"cpu": ["cpu"], "cuda": ["triton", "mamba"]}.get(device.type, [])
    name, passed_over = "portable", {}
    for candidate in dict.fromkeys([preferred, *usual] if preferred else usual):
        if not (fault := fault_of(candidate, device, states, gradients)):
            name = candidate
            break
        passed_over[candidate] = fault
    choice = Choice(name, passed_over)
    if passed_over:
        warnings.warn(f"Selective scan on {device}: {choice}", stacklevel=2)
    return choice


def fault_of(
    backend: str, device: torch.device, states: int = 16, gradients: bool = True
) -> str | None:
    """Why a back end cannot be trusted on a device, judged by its values and all its gradients."""
    with torch.inference_mode(False), torch.enable_grad():
        expected = _trial(scan_by("portable"), device, states, gradients)
        try:
            found = _trial(scan_by(backend), device, states, gradients)
        except Exception as error:  # builds that import may still fail when called, in any way
            return f"which failed ({type(error).__name__}: {error})".splitlines()[0]
    for ours, theirs in zip(expected, found, strict=True):
        if not (ours - theirs).abs().max() <= TOLERANCE * ours.abs().max():
            return "which disagrees with the portable path"
    return None


def _trial(
    scan: Callable[..., Tensor], device: torch.device, states: int, gradients: bool
) -> list[Tensor]:
    """Sizes that fill no block or chunk evenly. Training's own random numbers are left alone."""
    random, (batch, length, groups, dim) = torch.Generator().manual_seed(0), (2, 70, 2, 19)

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=random).to(device)

    dt, B, C, dy = (noise(batch, length, groups, width) for width in (dim, states, states, dim))
    u, A = noise(batch, length, 1, dim), -noise(groups, dim, states).abs()
    routes = noise(groups, length).argsort()
    inferred = scan(u, dt, A, B, C, routes, True)  # which keeps no states
    if not gradients:
        return [inferred]
    inputs = [tensor.requires_grad_() for tensor in (u, dt, A, B, C)]
    y = scan(*inputs, routes, True)
    return [inferred, y, *torch.autograd.grad(y, inputs, dy)]

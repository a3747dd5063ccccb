"""Mamba's selective scan.

    h_t = exp(dt_t A) h_(t-1) + dt_t B_t u_t        y_t = C_t . h_t

The state is float32 whatever the input, or float64 for float64 input.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from mmseg_mining.ops.exporting import is_exporting
from mmseg_mining.ops.scan_backends import backend_for, scan_by

# The kernels keep their states on the stack or in registers.
MOST_FUSED_STATES = 256


def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    z: Tensor | None = None,
    delta_bias: Tensor | None = None,
    delta_softplus: bool = False,
    *,
    backend: str | None = None,
) -> Tensor:
    """The selective scan, with the shapes and meaning of mamba-ssm's `selective_scan_fn`.

    Args:
        u: Input, (batch, dim, L).
        delta: Step sizes, (batch, dim, L).
        A: Decay rates, already negative, (dim, N).
        B: Input weights, (batch, N, L) or (batch, G, N, L). Consecutive channels share a group.
        C: Output weights, in either shape that B can have.
        D: Weights of the skip connection, (dim).
        z: Gate, (batch, dim, L). The output is multiplied by SiLU(z).
        delta_bias: Added to delta, (dim).
        delta_softplus: Whether delta, with its bias, passes through softplus.
        backend: 'cpu', 'triton', 'mamba' or 'portable'. By default the fastest that works.

    Returns:
        (batch, dim, L), in the type of `u`.
    """
    B, C = (weights[:, None] if weights.ndim == 3 else weights for weights in (B, C))
    _check_shapes(u, delta, A, B, C)
    batch, dim, length = u.shape
    groups = math.lcm(B.shape[1], C.shape[1])
    B, C = (w.repeat_interleave(groups // w.shape[1], 1).permute(0, 3, 1, 2) for w in (B, C))

    dtype = torch.promote_types(u.dtype, torch.float32)
    dt = delta if delta_bias is None else delta.to(dtype) + delta_bias[:, None]

    grouped = (batch, length, groups, dim // groups)
    y = scan_routes(
        u.mT.reshape(grouped),
        dt.mT.reshape(grouped),
        A.unflatten(0, (groups, -1)),
        B,
        C,
        torch.arange(length, device=u.device).expand(groups, length),
        delta_softplus,
        backend=backend,
    )
    y = y.flatten(2).mT
    if D is not None:
        y = y + D[:, None] * u.to(dtype)
    if z is not None:
        y = y * F.silu(z.to(dtype))
    return y.to(u.dtype)


def scan_routes(
    u: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    routes: Tensor,
    dt_softplus: bool = False,
    *,
    backend: str | None = None,
) -> Tensor:
    """Scan L positions along G routes. All tensors stay in position order, channels last.

    Args:
        u: Input, (batch, L, G, dim), or (batch, L, 1, dim) if all routes share it.
        dt: Step sizes, (batch, L, G, dim).
        A: Decay rates, (G, dim, N).
        B: Input weights, (batch, L, G, N).
        C: Output weights, (batch, L, G, N).
        routes: For each route, the positions in the order it visits them, (G, L).
        dt_softplus: Whether dt passes through softplus first.
        backend: As for `selective_scan`.

    Returns:
        (batch, L, G, dim), in the type of the state.
    """
    if u.dtype == torch.float64 or A.shape[2] > MOST_FUSED_STATES or is_exporting():
        backend = "portable"
    backend = backend or backend_for(u.device, A.shape[2], torch.is_grad_enabled()).name
    return scan_by(backend)(u, dt, A, B, C, routes, dt_softplus)


def _check_shapes(u: Tensor, delta: Tensor, A: Tensor, B: Tensor, C: Tensor) -> None:
    """The kernel checks no bounds, so a wrong shape must not reach it."""
    if u.ndim != 3 or delta.shape != u.shape:
        raise ValueError(f"u and delta must both be (batch, dim, L), not {u.shape}, {delta.shape}")
    batch, dim, length = u.shape
    if A.ndim != 2 or len(A) != dim:
        raise ValueError(f"A must be ({dim}, N), not {A.shape}")
    for name, weights in (("B", B), ("C", C)):
        groups = weights.shape[1]
        if weights.shape != (batch, groups, A.shape[1], length) or dim % groups:
            raise ValueError(
                f"{name} must be ({batch}, [G,] {A.shape[1]}, {length}) with G dividing {dim}, "
                f"not {weights.shape}"
            )

"""The selective scan in plain PyTorch, for any device and for export.

The sequence is cut into about sqrt(L) chunks that advance side by side, so a scan takes
3 sqrt(L) steps and not L. Nothing is divided by a cumulative decay, which would underflow.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mmseg_mining.ops.exporting import is_exporting

Step = Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, Tensor]]


def scan(
    u: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor, dt_softplus: bool
) -> Tensor:
    """See `scan_routes`."""
    dtype = torch.promote_types(u.dtype, torch.float32)
    u, dt, A, B, C = (tensor.to(dtype) for tensor in (u, dt, A, B, C))
    dt = F.softplus(dt) if dt_softplus else dt
    visited = [reorder(tensor, routes) for tensor in (u.expand_as(dt), dt, B, C)]
    if torch.is_grad_enabled():
        # The states are N times the size of the input: recompute them, do not keep them.
        y = checkpoint(_scan_in_order, A, *visited, use_reentrant=False)
    else:
        y = _scan_in_order(A, *visited)
    return reorder(y, routes.argsort(dim=1))


def reorder(tensor: Tensor, order: Tensor) -> Tensor:
    """Put each route's positions, in (batch, L, G, ...), into its own order, (G, L)."""
    groups = len(order)
    rows = order.T * groups + torch.arange(groups, device=order.device)
    return tensor.flatten(1, 2).index_select(1, rows.flatten()).unflatten(1, (-1, groups))


def _scan_in_order(A: Tensor, u: Tensor, dt: Tensor, B: Tensor, C: Tensor) -> Tensor:
    length = u.shape[1]
    chunk = math.isqrt(length - 1) + 1
    padding = (0, 0, 0, 0, 0, -length % chunk)
    # Each becomes (chunk, chunks, batch, G, ...).
    dt, drive, B, C = (
        F.pad(x, padding).unflatten(1, (-1, chunk)).transpose(0, 2) for x in (dt, dt * u, B, C)
    )

    def advance(state: Tensor, step: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        dt_t, drive_t, B_t, C_t = step
        state = torch.exp(dt_t[..., None] * A) * state + drive_t[..., None] * B_t[..., None, :]
        return state, (state * C_t[..., None, :]).sum(-1)

    def hand_on(state: Tensor, step: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return step[0] * state + step[1], state.clone()

    # What each chunk keeps of the state that it was handed, and what it adds.
    kept = torch.exp(dt.sum(0)[..., None] * A)
    added, _ = _fold(advance, torch.zeros_like(kept), [dt, drive, B, C])
    _, starts = _fold(hand_on, torch.zeros_like(kept[0]), [kept, added])
    _, y = _fold(advance, starts, [dt, drive, B, C])
    return y.transpose(0, 2).flatten(1, 2)[:, :length]


def _fold(step: Step, state: Tensor, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Take a state along the inputs' first axis. Gives its last value, and all the outputs."""
    if is_exporting():
        from torch._higher_order_ops import scan  # one Scan node, where a loop would be unrolled

        return scan(step, state.contiguous(), [x.contiguous() for x in inputs])
    outputs = []
    for own in zip(*(x.unbind() for x in inputs), strict=True):
        state, output = step(state, own)
        outputs.append(output)
    return state, torch.stack(outputs)

"""The selective scan in plain PyTorch, for any device.

The sequence is cut into about sqrt(L) chunks that advance side by side, so a scan takes
3 sqrt(L) steps and not L. Nothing is divided by a cumulative decay, which would underflow.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def scan(u: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor) -> Tensor:
    """See `scan_routes`."""
    visited = [_reorder(tensor, routes) for tensor in (u.expand_as(dt), dt, B, C)]
    if torch.is_grad_enabled():
        # The states are N times the size of the input: recompute them, do not keep them.
        y = checkpoint(_scan_in_order, A, *visited, use_reentrant=False)
    else:
        y = _scan_in_order(A, *visited)
    return _reorder(y, routes.argsort(dim=1))


def _reorder(tensor: Tensor, order: Tensor) -> Tensor:
    return tensor.gather(1, order.T[None, :, :, None].expand_as(tensor))


def _scan_in_order(A: Tensor, u: Tensor, dt: Tensor, B: Tensor, C: Tensor) -> Tensor:
    length = u.shape[1]
    chunk = math.isqrt(length - 1) + 1
    padding = (0, 0, 0, 0, 0, -length % chunk)
    # Each becomes (batch, chunks, chunk, G, ...).
    u, dt, B, C = (F.pad(x, padding).unflatten(1, (-1, chunk)) for x in (u, dt, B, C))
    steps = list(zip(dt.unbind(2), (dt * u).unbind(2), B.unbind(2), strict=True))

    def advance(state: Tensor, dt_t: Tensor, drive_t: Tensor, B_t: Tensor) -> Tensor:
        return torch.exp(dt_t[..., None] * A) * state + drive_t[..., None] * B_t[..., None, :]

    # What each chunk adds to the state, and what it keeps of the state it was handed.
    added = u.new_zeros(*u.shape[:2], *A.shape)
    for step in steps:
        added = advance(added, *step)
    kept = torch.exp(dt.sum(2)[..., None] * A)

    starts = [torch.zeros_like(added[:, 0])]
    for kept_k, added_k in zip(kept.unbind(1)[:-1], added.unbind(1)[:-1], strict=True):
        starts.append(kept_k * starts[-1] + added_k)

    state, outputs = torch.stack(starts, 1), []
    for step, C_t in zip(steps, C.unbind(2), strict=True):
        state = advance(state, *step)
        outputs.append((state * C_t[..., None, :]).sum(-1))
    return torch.stack(outputs, 2).flatten(1, 2)[:, :length]

"""The selective scan as a fused GPU kernel, in Triton.

A program takes one route of one sample, for a block of channels, a chunk of steps at a time. The
chunk's (steps, channels, N) states are found by a parallel scan and never leave the registers. The
forward pass keeps the states at the start of each chunk, and the backward pass recomputes the rest.
Inputs may be float32, float16 or bfloat16; all arithmetic is float32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable


def scan(
    u: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor, dt_softplus: bool
) -> Tensor:
    """See `scan_routes`."""
    tensors = [tensor.contiguous() for tensor in (u, dt, A, B, C)]
    keep_states = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return _Scan.apply(keep_states, dt_softplus, *tensors, routes.contiguous())


def tile_shape(states: int, keep_states: bool) -> dict[str, int]:
    """32 states a thread, as tuned on an H100. The backward pass is quicker in short chunks."""
    width, chunk = triton.next_power_of_2(states), 16 if keep_states else 32
    block = max(min(128 // width, 16), 1)
    warps = max(chunk * block * width // 1024, 1)
    return {"CHUNK": chunk, "BLOCK": block, "WIDTH": width, "num_warps": warps}


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keep_states: bool, dt_softplus: bool, *inputs: Tensor) -> Tensor:
        u, dt, A, *_ = inputs
        (batch, length, groups, dim), tile = dt.shape, tile_shape(A.shape[2], keep_states)
        ctx.grid = (triton.cdiv(dim, tile["BLOCK"]), groups, batch)
        ctx.sizes = (length, groups, u.shape[2], dim, A.shape[2])
        ctx.options = {**tile, "SOFTPLUS": dt_softplus}
        y = torch.empty_like(dt, dtype=torch.float32)
        states = y.new_empty(batch, triton.cdiv(length, tile["CHUNK"]) * keep_states, *A.shape)
        with torch.cuda.device_of(y):
            forward_kernel[ctx.grid](
                *inputs, states, y, *ctx.sizes, KEEP_STATES=keep_states, **ctx.options
            )
        ctx.save_for_backward(*inputs, states)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        saved, dy = ctx.saved_tensors, dy.contiguous()
        u, _, A, B, *_ = saved
        # Programs that share a gradient write separate copies of it, so results are repeatable.
        du, ddt = torch.empty_like(dy), torch.empty_like(dy)
        dA, (dB, dC) = dy.new_empty(len(dy), *A.shape), dy.new_empty(2, *B.shape, ctx.grid[0])
        with torch.cuda.device_of(dy):
            backward_kernel[ctx.grid](*saved, dy, du, ddt, dA, dB, dC, *ctx.sizes, **ctx.options)
        dB, dC = (x.view(ctx.grid[0], *B.shape).sum(0) for x in (dB, dC))
        return None, None, du.sum_to_size(u.shape), ddt, dA.sum(0), dB, dC, None


@triton.jit
def _compose(
    kept: tl.tensor, added: tl.tensor, next_kept: tl.tensor, next_added: tl.tensor
) -> tuple:
    """Two steps of h -> kept * h + added, as one."""
    return kept * next_kept, added * next_kept + next_added


@triton.jit
def _compose_apart(
    kept: tl.tensor,
    carried: tl.tensor,
    added: tl.tensor,
    next_kept: tl.tensor,
    next_carried: tl.tensor,
    next_added: tl.tensor,
) -> tuple:
    """As `_compose`, with the last step's own addition apart: subtracting it later would round."""
    return kept * next_kept, (carried + added) * next_kept + next_carried, next_added


@triton.jit
def _read(
    tensor: tl.tensor, rows: tl.tensor, is_step: tl.tensor, columns: tl.tensor, width: int
) -> tl.tensor:
    """Rows of a matrix as float32, with zeros beyond its edges."""
    is_inside = is_step[:, None] & (columns < width)[None, :]
    return tl.load(tensor + rows[:, None] * width + columns[None, :], is_inside, 0).to(tl.float32)


@triton.jit
def _write(
    tensor: tl.tensor,
    rows: tl.tensor,
    is_step: tl.tensor,
    columns: tl.tensor,
    width: int,
    values: tl.tensor,
) -> None:
    is_inside = is_step[:, None] & (columns < width)[None, :]
    tl.store(tensor + rows[:, None] * width + columns[None, :], values, is_inside)


@triton.jit
def _step_sizes(raw: tl.tensor, is_step: tl.tensor, SOFTPLUS: tl.constexpr) -> tl.tensor:
    """Past the end of the route they are zero, which leaves the state as it is."""
    if SOFTPLUS:
        e = tl.exp(-tl.abs(raw))
        log1p = tl.where(e < 0.03, e * (1 - e * (0.5 - e * (1 / 3 - e / 4))), tl.log(1 + e))
        raw = tl.where(raw < 0, 0, raw) + log1p
    return tl.where(is_step[:, None], raw, 0)


@triton.jit
def _row_of(tile: tl.tensor, is_chosen: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(is_chosen[:, None, None], tile, 0), 0)


@triton.jit
def forward_kernel(
    u: tl.tensor,
    dt: tl.tensor,
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    routes: tl.tensor,
    states: tl.tensor,
    y: tl.tensor,
    length: int,
    groups: int,
    u_groups: int,
    dim: int,
    N: int,
    CHUNK: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
    SOFTPLUS: tl.constexpr,
    KEEP_STATES: tl.constexpr,
) -> None:
    g, b = tl.program_id(1), tl.program_id(2).to(tl.int64)
    c, n = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, WIDTH)
    t, chunks = tl.arange(0, CHUNK), tl.cdiv(length, CHUNK)
    rates = _read(A, g * dim + c, c < dim, n, N)
    start = tl.zeros((BLOCK, WIDTH), tl.float32)
    for chunk in range(chunks):
        if KEEP_STATES:
            _write(states, ((b * chunks + chunk) * groups + g) * dim + c, c < dim, n, N, start)
        is_step = chunk * CHUNK + t < length
        p = b * length + tl.load(routes + g * length + chunk * CHUNK + t, is_step, 0)
        rows = p * groups + g
        step = _step_sizes(_read(dt, rows, is_step, c, dim), is_step, SOFTPLUS)
        drive = step * _read(u, p * u_groups + g % u_groups, is_step, c, dim)
        added = drive[:, :, None] * _read(B, rows, is_step, n, N)[:, None, :]
        kept, h = tl.associative_scan((tl.exp(step[:, :, None] * rates[None]), added), 0, _compose)
        h += kept * start[None]
        out = tl.sum(h * _read(C, rows, is_step, n, N)[:, None, :], 2)
        _write(y, rows, is_step, c, dim, out)
        start = _row_of(h, t == CHUNK - 1)


@triton.jit
def backward_kernel(
    u: tl.tensor,
    dt: tl.tensor,
    A: tl.tensor,
    B: tl.tensor,
    C: tl.tensor,
    routes: tl.tensor,
    states: tl.tensor,
    dy: tl.tensor,
    du: tl.tensor,
    ddt: tl.tensor,
    dA: tl.tensor,
    dB: tl.tensor,
    dC: tl.tensor,
    length: int,
    groups: int,
    u_groups: int,
    dim: int,
    N: int,
    CHUNK: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
    SOFTPLUS: tl.constexpr,
) -> None:
    g, b = tl.program_id(1), tl.program_id(2).to(tl.int64)
    c, n = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, WIDTH)
    t, chunks = tl.arange(0, CHUNK), tl.cdiv(length, CHUNK)
    own_copy = tl.program_id(0).to(tl.int64) * tl.num_programs(2) * length * groups
    rates = _read(A, g * dim + c, c < dim, n, N)
    drates, dlater = tl.zeros((BLOCK, WIDTH), tl.float32), tl.zeros((BLOCK, WIDTH), tl.float32)
    for done in range(chunks):
        chunk = chunks - 1 - done
        route, left = routes + g * length + chunk * CHUNK + t, length - chunk * CHUNK
        is_step, has_next = t < left, t + 1 < left
        p = b * length + tl.load(route, is_step, 0)
        rows, next_rows = (
            p * groups + g,
            (b * length + tl.load(route + 1, has_next, 0)) * groups + g,
        )
        raw, dout = _read(dt, rows, is_step, c, dim), _read(dy, rows, is_step, c, dim)
        step = _step_sizes(raw, is_step, SOFTPLUS)
        u_t = _read(u, p * u_groups + g % u_groups, is_step, c, dim)
        drive, B_t = (step * u_t)[:, :, None], _read(B, rows, is_step, n, N)[:, None, :]

        start = _read(states, ((b * chunks + chunk) * groups + g) * dim + c, c < dim, n, N)
        added = drive * B_t
        kept, carried, _ = tl.associative_scan(
            (tl.exp(step[:, :, None] * rates[None]), tl.zeros_like(added), added), 0, _compose_apart
        )
        carried += kept * start[None]
        _write(dC, own_copy + rows, is_step, n, N, tl.sum((carried + added) * dout[:, :, None], 1))

        # dh_t = dy_t C_t + exp(dt_(t+1) A) dh_(t+1) is a scan too, from the other end.
        next_step = _step_sizes(_read(dt, next_rows, has_next, c, dim), has_next, SOFTPLUS)
        direct = dout[:, :, None] * _read(C, rows, is_step, n, N)[:, None, :]
        kept, dh = tl.associative_scan(
            (tl.exp(next_step[:, :, None] * rates[None]), direct), 0, _compose, reverse=True
        )
        dh += kept * dlater[None]
        dlater = _row_of(dh, t == 0)

        _write(dB, own_copy + rows, is_step, n, N, tl.sum(dh * drive, 1))
        ddrive, dexponent = tl.sum(dh * B_t, 2), dh * carried
        drates += tl.sum(dexponent * step[:, :, None], 0)
        dstep = tl.sum(dexponent * rates[None], 2) + ddrive * u_t
        if SOFTPLUS:
            dstep *= tl.sigmoid(raw)
        _write(du, rows, is_step, c, dim, ddrive * step)
        _write(ddt, rows, is_step, c, dim, dstep)
    _write(dA, (b * groups + g) * dim + c, c < dim, n, N, drates)

"""The selective scan as a fused CPU kernel. numba compiles it on first use and caches it.

A job is one route of one sample, for LANES channels. Its state stays in the L1 cache, and the
innermost loops run over channels, so they become vector instructions. The forward pass keeps the
state at every CHUNK-th step; the backward pass recomputes the rest, a chunk at a time.
"""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from torch import Tensor
from torch.autograd.function import once_differentiable

LANES = 64
CHUNK = 32

f32 = np.float32
# Sums may be reordered, to vectorise. Full fast-math would also let NaN go unnoticed.
_OPTIONS: dict[str, Any] = {
    "cache": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
}


def scan(u: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor) -> Tensor:
    """See `scan_routes`."""
    tensors = [tensor.contiguous() for tensor in (u, dt, A.mT, B, C, routes)]
    keep_states = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return _Scan.apply(keep_states, *tensors)


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keep_states: bool, *inputs: Tensor) -> Tensor:
        _, dt, A, *_ = inputs
        batch, length, groups, dim = dt.shape
        jobs = batch * groups * -(-dim // LANES)
        states = dt.new_empty(jobs, -(-length // CHUNK) if keep_states else 0, A.shape[1], LANES)
        y = torch.empty_like(dt)
        _launch(_forward, *inputs, states, y)
        ctx.save_for_backward(*inputs, states)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        u, dt, A, B, *_ = saved
        blocks = -(-dt.shape[-1] // LANES)
        # Jobs that share a gradient write separate copies of it, which are summed here.
        du, ddt = torch.empty_like(dt), torch.empty_like(dt)
        dA = A.new_empty(len(dt), *A.shape)
        dB, dC = B.new_empty(2, blocks, *B.shape)
        _launch(_backward, *saved, dy.contiguous(), du, ddt, dA, dB, dC)
        return None, du.sum_to_size(u.shape), ddt, dA.sum(0), dB.sum(0), dC.sum(0), None


def _launch(kernel: Any, *tensors: Tensor) -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # Both share one OpenMP pool, which numba widens to every core when it first starts.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    kernel(*(tensor.detach().numpy() for tensor in tensors))


def _define_exp2(typing_context: Any, x: Any) -> Any:
    """2**x within 3e-7, in instructions that vectorise: libm's call would not."""
    # A minimax fit to (2**f - 1) / f on [-0.5, 0.5], highest power first.
    coefficients = (1.3264727e-3, 9.6715129e-3, 5.5507336e-2, 2.4022242e-1, 6.9314698e-1, 1.0)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        real, integer = ir.FloatType(), ir.IntType(32)
        (power,) = arguments
        for beyond, limit in (("<", real(-127.0)), (">", real(128.0))):
            power = builder.select(builder.fcmp_ordered(beyond, power, limit), limit, power)
        # Adding 1.5 * 2**23 rounds to a whole number and leaves it in the low bits; 127 is the
        # exponent's bias. Flags on these instructions keep fast-math from cancelling the two.
        shift, exact = real(1.5 * 2**23 + 127), ("contract",)
        shifted = builder.fadd(power, shift, flags=exact)
        fraction = builder.fsub(power, builder.fsub(shifted, shift, flags=exact), flags=exact)
        scale = builder.bitcast(builder.shl(builder.bitcast(shifted, integer), integer(23)), real)
        value = real(coefficients[0])
        for coefficient in coefficients[1:]:
            product = builder.fmul(value, fraction, flags=exact)
            value = builder.fadd(product, real(coefficient), flags=exact)
        return builder.fmul(value, scale, flags=exact)

    return numba.float32(numba.float32), generate


_exp2: Any = intrinsic(_define_exp2)


@numba.njit(**_OPTIONS)
def _locate(job: int, dt: np.ndarray) -> tuple[int, int, int, int]:
    """The sample, route, first channel and channel count of a job."""
    _, _, groups, dim = dt.shape
    blocks = -(-dim // LANES)
    first = job % blocks * LANES
    return job // blocks // groups, job // blocks % groups, first, min(LANES, dim - first)


@numba.njit(**_OPTIONS)
def _rates_in_base_two(A: np.ndarray, first: int, width: int) -> np.ndarray:
    rates = np.zeros((len(A), LANES), f32)
    for n in range(len(A)):
        for c in range(width):
            rates[n, c] = A[n, first + c] * f32(np.log2(np.e))
    return rates


@numba.njit(parallel=True, **_OPTIONS)
def _forward(
    u: np.ndarray,
    dt: np.ndarray,
    A: np.ndarray,
    B: np.ndarray,
    C: np.ndarray,
    routes: np.ndarray,
    states: np.ndarray,
    y: np.ndarray,
) -> None:
    for job in numba.prange(len(states)):
        b, g, first, width = _locate(np.int64(job), dt)
        rates = _rates_in_base_two(A[g], first, width)
        h = np.zeros(rates.shape, f32)
        step, drive, out = np.zeros(LANES, f32), np.zeros(LANES, f32), np.zeros(LANES, f32)
        for t in range(routes.shape[1]):
            if t % CHUNK == 0 and states.shape[1]:
                for n in range(len(h)):
                    for c in range(LANES):
                        states[job, t // CHUNK, n, c] = h[n, c]
            p = routes[g, t]
            u_t, dt_t = u[b, p, g % u.shape[2], first:], dt[b, p, g, first:]
            for c in range(width):
                step[c], drive[c], out[c] = dt_t[c], dt_t[c] * u_t[c], 0
            for n in range(len(h)):
                B_tn, C_tn = B[b, p, g, n], C[b, p, g, n]
                for c in range(LANES):
                    state = _exp2(step[c] * rates[n, c]) * h[n, c] + drive[c] * B_tn
                    h[n, c] = state
                    out[c] += state * C_tn
            y_t = y[b, p, g, first:]
            for c in range(width):
                y_t[c] = out[c]


@numba.njit(parallel=True, **_OPTIONS)
def _backward(
    u: np.ndarray,
    dt: np.ndarray,
    A: np.ndarray,
    B: np.ndarray,
    C: np.ndarray,
    routes: np.ndarray,
    states: np.ndarray,
    dy: np.ndarray,
    du: np.ndarray,
    ddt: np.ndarray,
    dA: np.ndarray,
    dB: np.ndarray,
    dC: np.ndarray,
) -> None:
    N, ln2 = A.shape[1], f32(np.log(2))
    for job in numba.prange(len(states)):
        b, g, first, width = _locate(np.int64(job), dt)
        rates = _rates_in_base_two(A[g], first, width)
        h, decay = np.empty((CHUNK + 1, N, LANES), f32), np.empty((CHUNK, N, LANES), f32)
        step, drive = np.zeros((CHUNK, LANES), f32), np.zeros((CHUNK, LANES), f32)
        dh, drates = np.zeros((N, LANES), f32), np.zeros((N, LANES), f32)
        dout, dstep, ddrive = np.zeros(LANES, f32), np.zeros(LANES, f32), np.zeros(LANES, f32)
        for chunk in range(states.shape[1] - 1, -1, -1):
            route = routes[g, chunk * CHUNK : (chunk + 1) * CHUNK]
            for n in range(N):
                for c in range(LANES):
                    h[0, n, c] = states[job, chunk, n, c]

            for t in range(len(route)):
                p = route[t]
                u_t, dt_t = u[b, p, g % u.shape[2], first:], dt[b, p, g, first:]
                for c in range(width):
                    step[t, c], drive[t, c] = dt_t[c], dt_t[c] * u_t[c]
                for n in range(N):
                    B_tn, before, after = B[b, p, g, n], h[t, n], h[t + 1, n]
                    for c in range(LANES):
                        kept = _exp2(step[t, c] * rates[n, c])
                        decay[t, n, c] = kept
                        after[c] = kept * before[c] + drive[t, c] * B_tn

            for t in range(len(route) - 1, -1, -1):
                p = route[t]
                dy_t = dy[b, p, g, first:]
                for c in range(width):
                    dout[c], dstep[c], ddrive[c] = dy_t[c], 0, 0
                for n in range(N):
                    B_tn, C_tn, dB_tn, dC_tn = B[b, p, g, n], C[b, p, g, n], f32(0), f32(0)
                    before, after, kept_t, drive_t = h[t, n], h[t + 1, n], decay[t, n], drive[t]
                    step_t = step[t]
                    for c in range(LANES):
                        dstate = dh[n, c] + dout[c] * C_tn
                        dC_tn += dout[c] * after[c]
                        dB_tn += dstate * drive_t[c]
                        ddrive[c] += dstate * B_tn
                        dh[n, c] = dstate * kept_t[c]
                    for c in range(LANES):
                        dexponent = dh[n, c] * before[c]
                        dstep[c] += dexponent * rates[n, c]
                        drates[n, c] += dexponent * step_t[c]
                    dB[first // LANES, b, p, g, n], dC[first // LANES, b, p, g, n] = dB_tn, dC_tn
                u_t = u[b, p, g % u.shape[2], first:]
                du_t, ddt_t = du[b, p, g, first:], ddt[b, p, g, first:]
                for c in range(width):
                    du_t[c] = ddrive[c] * step_t[c]
                    ddt_t[c] = dstep[c] * ln2 + ddrive[c] * u_t[c]

        for n in range(N):
            for c in range(width):
                dA[b, g, n, first + c] = drates[n, c]

"""The selective scan as a fused CPU kernel. numba compiles it on first use and caches it.

A job is one route of one sample, for a block of channels. Its states stay in the L1 cache, and
what its route will visit is prefetched. The forward pass keeps the states at the start of each
chunk of steps, and the backward pass recomputes the rest.
"""

import threading
from contextlib import suppress
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mmseg_mining.ops.simd import (
    LANES,
    LOG2_E,
    exp2,
    load,
    prefetch,
    softplus,
    splat,
    store,
    total,
    zero_vectors,
)

VECTORS = 4
BLOCK = VECTORS * LANES
CHUNK = 16

Arrays = tuple[np.ndarray, ...]
# The helpers allocate nothing, so they can do without reference counts, which are atomic.
_HELPER_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "_nrt": False,
}
_helper: Any = numba.njit(**_HELPER_OPTIONS)


def scan(
    u: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor, dt_softplus: bool
) -> Tensor:
    """See `scan_routes`."""
    if u.device.type != "cpu":
        raise ValueError(f"the 'cpu' back end cannot scan on {u.device}")
    tensors = [tensor.float().contiguous() for tensor in (u, dt, A.mT, B, C)]
    keep_states = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return _Scan.apply(keep_states, dt_softplus, *tensors, routes.contiguous())


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keep_states: bool, dt_softplus: bool, *inputs: Tensor) -> Tensor:
        _, dt, A, *_ = inputs
        batch, length, groups, dim = dt.shape
        jobs, chunks = batch * groups * -(-dim // BLOCK), -(-length // CHUNK)
        states = dt.new_empty(jobs, chunks * keep_states, A.shape[1], min(dim, BLOCK))
        y = torch.empty_like(dt)
        _launch(FORWARD, dt_softplus, *inputs, states, y)
        ctx.dt_softplus = dt_softplus
        ctx.save_for_backward(*inputs, states)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        u, dt, A, B, *_ = saved
        # Jobs that share a gradient write separate copies of it, which are summed here.
        du, ddt = torch.empty_like(dt), torch.empty_like(dt)
        dA = A.new_empty(len(dt), *A.shape)
        dB, dC = B.new_empty(2, -(-dt.shape[-1] // BLOCK), *B.shape)
        _launch(BACKWARD, ctx.dt_softplus, *saved, dy.contiguous(), du, ddt, dA, dB, dC)
        return None, None, du.sum_to_size(u.shape), ddt, dA.sum(0), dB.sum(0), dC.sum(0), None


def _launch(kernels: tuple[Any, Any], dt_softplus: bool, *tensors: Tensor) -> None:
    (kernel, parallel), threads = kernels, torch.get_num_threads()
    # Some of numba's thread pools end the process if two threads use them at once.
    if threads > 1 and threading.current_thread() is threading.main_thread():
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        # Both share one OpenMP pool, which numba widens to every core when it first starts.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        kernel = parallel
    kernel(dt_softplus, *(tensor.detach().numpy() for tensor in tensors))


def _kernels(function: Any) -> tuple[Any, Any]:
    """For the calling thread alone, and for all. numba's cache tells them apart by name only."""
    twin = FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_in_parallel"
    kernels: Any = numba.njit(nogil=True)(function), numba.njit(parallel=True)(twin)
    for kernel in kernels:
        # From a read-only install numba caches in the user's home, and objects if that is so too.
        with suppress(RuntimeError):
            kernel.enable_caching()
    return kernels


def _forward(dt_softplus: bool, *arrays: np.ndarray) -> None:
    u, dt, A, B, C, routes, states, y = arrays
    for job in numba.prange(len(states)):
        _forward_job(np.int64(job), dt_softplus, (u, dt, A, B, C, routes, states, y))


def _backward(dt_softplus: bool, *arrays: np.ndarray) -> None:
    u, dt, A, B, C, routes, states, dy, du, ddt, dA, dB, dC = arrays
    for job in numba.prange(len(states)):
        inputs = u, dt, A, B, C, routes, states, dy
        _backward_job(np.int64(job), dt_softplus, inputs, (du, ddt, dA, dB, dC))


FORWARD, BACKWARD = _kernels(_forward), _kernels(_backward)


@_helper
def _locate(job: int, dt: np.ndarray) -> tuple[int, int, int, int]:
    """The sample, route, first channel and number of vectors of a job."""
    _, _, groups, dim = dt.shape
    blocks = -(-dim // BLOCK)
    first = job % blocks * BLOCK
    vectors = min(VECTORS, -(-(dim - first) // LANES))
    return job // blocks // groups, job // blocks % groups, first, vectors


@_helper
def _rates_in_base_two(A: np.ndarray, first: int, vectors: int, rates: Any) -> None:
    for n in range(len(A)):
        for v in range(vectors):
            rates[n * VECTORS + v] = load(A, (n, first + v * LANES)) * splat(LOG2_E)


@_helper
def _forward_job(job: int, dt_softplus: bool, arrays: Arrays) -> None:
    u, dt, A, B, C, routes, states, y = arrays
    b, g, first, vectors = _locate(job, dt)
    N, length, g_u = A.shape[1], routes.shape[1], g % u.shape[2]
    rates, h = zero_vectors(N * VECTORS), zero_vectors(N * VECTORS)
    _rates_in_base_two(A[g], first, vectors, rates)
    for t in range(length):
        p, ahead = routes[g, t], routes[g, min(t + CHUNK, length - 1)]
        B_t, C_t = B[b, p, g], C[b, p, g]
        prefetch(B, (b, ahead, g, 0))
        prefetch(C, (b, ahead, g, 0))
        for v in range(vectors):
            c = first + v * LANES
            prefetch(u, (b, ahead, g_u, c))
            prefetch(dt, (b, ahead, g, c))
            prefetch(y, (b, ahead, g, c))
            if t % CHUNK == 0 and states.shape[1]:
                for n in range(N):
                    store(states, (job, t // CHUNK, n, v * LANES), h[n * VECTORS + v])
            step = load(dt, (b, p, g, c))
            if dt_softplus:
                step = softplus(step)[0]
            drive, out = step * load(u, (b, p, g_u, c)), splat(0)
            for n in range(N):
                i = n * VECTORS + v
                h[i] = exp2(step * rates[i]) * h[i] + drive * splat(B_t[n])
                out += h[i] * splat(C_t[n])
            store(y, (b, p, g, c), out)


@_helper
def _backward_job(job: int, dt_softplus: bool, inputs: Arrays, gradients: Arrays) -> None:
    u, dt, A, B, C, routes, states, dy = inputs
    du, ddt, dA, dB, dC = gradients
    b, g, first, vectors = _locate(job, dt)
    N, g_u, tile = A.shape[1], g % u.shape[2], VECTORS * CHUNK
    rates, dh = zero_vectors(N * VECTORS), zero_vectors(N * VECTORS)
    drates = zero_vectors(N * VECTORS)
    _rates_in_base_two(A[g], first, vectors, rates)
    # For each step of a chunk: of every vector of channels, and of the state in hand.
    step, slope, drive = zero_vectors(tile), zero_vectors(tile), zero_vectors(tile)
    dout, dstep, ddrive = zero_vectors(tile), zero_vectors(tile), zero_vectors(tile)
    kept, before = zero_vectors(CHUNK), zero_vectors(CHUNK)
    B_n, C_n = zero_vectors(CHUNK), zero_vectors(CHUNK)
    dB_n, dC_n = zero_vectors(CHUNK), zero_vectors(CHUNK)

    for chunk in range(states.shape[1] - 1, -1, -1):
        route = routes[g, chunk * CHUNK : (chunk + 1) * CHUNK]
        for t, p in enumerate(route):
            ahead = routes[g, max((chunk - 1) * CHUNK + t, 0)]
            prefetch(B, (b, ahead, g, 0))
            prefetch(C, (b, ahead, g, 0))
            for v in range(vectors):
                i, c = v * CHUNK + t, first + v * LANES
                prefetch(u, (b, ahead, g_u, c))
                for array in (dt, dy, du, ddt):
                    prefetch(array, (b, ahead, g, c))
                raw = load(dt, (b, p, g, c))
                step[i], slope[i] = softplus(raw) if dt_softplus else (raw, splat(1))
                drive[i], dout[i] = step[i] * load(u, (b, p, g_u, c)), load(dy, (b, p, g, c))
                dstep[i] = ddrive[i] = splat(0)

        for n in range(N):
            for t, p in enumerate(route):
                B_n[t], C_n[t] = splat(B[b, p, g, n]), splat(C[b, p, g, n])
                dB_n[t] = dC_n[t] = splat(0)
            for v in range(vectors):
                own, state = n * VECTORS + v, load(states, (job, chunk, n, v * LANES))
                rate, drate, dstate = rates[own], drates[own], dh[own]
                for t in range(len(route)):
                    i = v * CHUNK + t
                    kept[t], before[t] = exp2(step[i] * rate), state
                    state = kept[t] * state + drive[i] * B_n[t]
                    dC_n[t] += dout[i] * state
                for t in range(len(route) - 1, -1, -1):
                    i = v * CHUNK + t
                    dstate += dout[i] * C_n[t]
                    dB_n[t] += dstate * drive[i]
                    ddrive[i] += dstate * B_n[t]
                    dstate *= kept[t]
                    dexponent = dstate * before[t]
                    dstep[i] += dexponent * rate
                    drate += dexponent * step[i]
                drates[own], dh[own] = drate, dstate
            for t, p in enumerate(route):
                dB[first // BLOCK, b, p, g, n] = total(dB_n[t])
                dC[first // BLOCK, b, p, g, n] = total(dC_n[t])

        for t, p in enumerate(route):
            for v in range(vectors):
                i, c = v * CHUNK + t, first + v * LANES
                store(du, (b, p, g, c), ddrive[i] * step[i])
                through_drive = ddrive[i] * load(u, (b, p, g_u, c))
                store(ddt, (b, p, g, c), (dstep[i] * splat(1 / LOG2_E) + through_drive) * slope[i])

    for n in range(N):
        for v in range(vectors):
            store(dA, (b, g, n, first + v * LANES), drates[n * VECTORS + v])

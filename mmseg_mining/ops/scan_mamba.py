"""The selective scan by mamba-ssm's CUDA kernel, which needs a copy of the input for each route."""

from mamba_ssm.ops.selective_scan_interface import selective_scan_fn
from torch import Tensor

from mmseg_mining.ops.scan_portable import reorder


def scan(
    u: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, routes: Tensor, dt_softplus: bool
) -> Tensor:
    """See `scan_routes`."""
    u, dt, B, C = (
        reorder(tensor.float(), routes).permute(0, 2, 3, 1).contiguous()
        for tensor in (u.expand_as(dt), dt, B, C)
    )
    y = selective_scan_fn(
        u.flatten(1, 2), dt.flatten(1, 2), A.float().flatten(0, 1), B, C, delta_softplus=dt_softplus
    )
    return reorder(y.view(dt.shape).permute(0, 3, 1, 2), routes.argsort(dim=1))

"""Tensor operators: the selective scan, wavelets, pooling and quicker 3x3 convolutions."""

from mmseg_mining.ops.pooling import adaptive_mean
from mmseg_mining.ops.pyramid import pyramid_conv
from mmseg_mining.ops.scan import scan_routes, selective_scan
from mmseg_mining.ops.wavelets import dwt, idwt
from mmseg_mining.ops.winograd import Conv3x3, conv3x3

__all__ = [
    "Conv3x3",
    "adaptive_mean",
    "conv3x3",
    "dwt",
    "idwt",
    "pyramid_conv",
    "scan_routes",
    "selective_scan",
]

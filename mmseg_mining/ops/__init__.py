"""Tensor operators: the selective scan, wavelets, pooling and a convolution over a pyramid."""

from mmseg_mining.ops.pooling import adaptive_mean
from mmseg_mining.ops.pyramid import pyramid_conv
from mmseg_mining.ops.scan import scan_routes, selective_scan
from mmseg_mining.ops.wavelets import dwt, idwt

__all__ = ["adaptive_mean", "dwt", "idwt", "pyramid_conv", "scan_routes", "selective_scan"]

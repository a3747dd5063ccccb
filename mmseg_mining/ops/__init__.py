"""Tensor operators: the selective scan and wavelet transforms."""

from mmseg_mining.ops.scan import scan_routes, selective_scan
from mmseg_mining.ops.wavelets import dwt, idwt

__all__ = ["dwt", "idwt", "scan_routes", "selective_scan"]

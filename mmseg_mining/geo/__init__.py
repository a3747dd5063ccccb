"""Grids, areas, projections and tracing. Nothing here opens a file."""

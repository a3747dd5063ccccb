"""Rasters, vectors and the ground they cover. Nothing here imports torch."""

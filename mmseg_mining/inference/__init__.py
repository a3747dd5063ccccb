"""From a model file and a scene to a class raster."""

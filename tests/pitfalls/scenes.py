"""One scene with a known answer, to be saved in awkward ways."""

import numpy as np
from rasterio.features import rasterize

from mmseg_mining import apis
from tests.helpers import box, north_up, threshold_model, write_layer, write_raster

RGB = ["red", "green", "blue"]
MINES = [box(10, 10, 30, 20), box(60, 60, 20, 20), box(90, 5, 2, 2)]
TRUTH = rasterize(MINES, (100, 100), transform=north_up()).astype(bool)
PIXELS = 1004
# The mines are brightest in red, which is all that the threshold model looks at.
IMAGE = (
    np.random.default_rng(0).integers(500, 700, (3, 100, 100))
    + TRUTH * np.reshape([1000, 800, 300], (3, 1, 1))
).astype("uint16")


def predict(scene, model=None, out="maps", **options):
    """The result of one scene."""
    model = model or threshold_model("model.safetensors", band_names=RGB)
    (outcome,) = apis.predict(model, scene, out, **options).scenes
    return outcome.summary


def save(path="s.tif", image=IMAGE, transform=None, names=RGB, **profile):
    return write_raster(path, image, transform, names=names, **profile)


def prepare(images, out="data", labels=None, **options):
    labels = labels or write_layer("mines.gpkg", MINES)
    return apis.prepare(images, labels, out, **{"split": "1:0:0", **options})


def mined(result):
    return result["classes"][1]["pixels"]

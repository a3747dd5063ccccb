import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.features import rasterize
from scipy import ndimage

from mmseg_mining.geo import tracing
from mmseg_mining.geo.grid import Grid


@pytest.mark.parametrize("seed", range(20))
def test_regions_are_the_connected_components_whatever_the_blocks(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(tracing, "BLOCK", int(random.integers(2, 15)))
    shape = tuple(random.integers(1, 35, 2))
    classes = random.choice(np.uint8([0, 1, 255]), shape, p=[0.15, 0.65, 0.2])
    values = random.random(shape)

    expected = {}
    for index in (0, 1):
        labels, count = ndimage.label(classes == index)
        for label in range(1, count + 1):
            expected[index, (labels == label).tobytes()] = values[labels == label].mean()
    found = []
    for regions in tracing.trace(
        lambda w: (classes[w.toslices()], values[w.toslices()]),
        Grid(*shape, Affine.identity(), None),
    ):
        assert shapely.is_valid(regions.polygons).all()
        assert (shapely.get_type_id(regions.polygons) == shapely.GeometryType.POLYGON).all()
        for polygon, index, mean in zip(
            regions.polygons, regions.classes, regions.means, strict=True
        ):
            found.append(((index, (rasterize([polygon], shape) > 0).tobytes()), mean))
    assert len(found) == len(expected) and dict(found) == pytest.approx(expected)

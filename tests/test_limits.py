import zipfile
from pathlib import Path

import numpy as np
import pytest

from mmseg_mining import apis, limits
from mmseg_mining.errors import InputError
from mmseg_mining.preparation.converters.download import unpacked
from tests.helpers import box, three_sites, write_layer


def vrt(path, width, height, bands=1):
    layers = "".join(f'<VRTRasterBand dataType="Byte" band="{n + 1}"/>' for n in range(bands))
    path.write_text(
        f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{layers}</VRTDataset>'
    )
    return path


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("size", [(2_000_001, 1), (400_000, 400_000), (8, 8, 1025)])
def test_a_raster_beyond_all_use_is_refused_by_every_command(tmp_path, model_file, size):
    path = vrt(tmp_path / "huge.vrt", *size)
    for command in (
        lambda: apis.prepare(path, None, "out"),
        lambda: apis.predict(model_file, path, "out"),
        lambda: apis.explain(model_file, path, "out.png"),
        lambda: apis.measure(path, "out"),
        lambda: apis.change(path, path, "out"),
        lambda: apis.roads(path, "out"),
        lambda: apis.sample(path, "out.gpkg"),
    ):
        with pytest.raises(InputError, match=r"huge\.vrt.*The limits are"):
            command()


def test_sizes_that_an_option_asks_for(tmp_path, model_file):
    images, mines = three_sites(tmp_path, bands=4)
    with pytest.raises(InputError, match="once resampled"):
        apis.prepare(images, mines, "out", pixel_size=1e-5)
    with pytest.raises(InputError, match="--tile"):
        apis.prepare(images, mines, "out", tile=100_000)
    with pytest.raises(InputError, match="--window"):
        apis.predict(model_file, images, "out", window=100_000)


def test_ids_are_not_classes(tmp_path):
    images, _ = three_sites(tmp_path)
    layer = write_layer(tmp_path / "m.gpkg", [box(1, 1, 5, 5)] * 255, code=np.arange(1, 256))
    with pytest.raises(InputError, match="256 classes, and the limit is 255"):
        apis.prepare(images, layer, "out", class_field="code")


def test_archives_too_large_or_too_deep_are_not_unpacked(tmp_path, monkeypatch):
    nested = zipped(tmp_path / "nested.zip", {"a.txt": ""})
    for _ in range(limits.DEEPEST_NESTING):
        zipped(nested, {"inner.zip": nested.read_bytes()})
    with pytest.raises(InputError, match="5 zip file"):
        apis.convert("fjmine", nested, "out")
    monkeypatch.setattr(limits, "MOST_UNPACKED_BYTES", 10**6)
    half = zipped(tmp_path / "half.zip", {"a.shp": bytes(600_000)}).read_bytes()
    with pytest.raises(InputError, match="The limits are"):
        apis.convert("fjmine", zipped(tmp_path / "two.zip", {"a.zip": half, "b.zip": half}), "out")
    with pytest.raises(InputError, match="The limits are"):
        apis.measure(zipped(tmp_path / "big.zip", {"a.shp": bytes(2 * 10**6)}), "out")
    assert {path.suffix for path in tmp_path.iterdir()} == {".zip"}


def test_an_archive_stays_inside_its_folder(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    members = {"../../../up.txt": "", f"{tmp_path}/rooted.txt": "", link: str(tmp_path)}
    with unpacked(zipped(tmp_path / "a.zip", members), Path("deep/out")) as download:
        assert download.names and not any(path.is_symlink() for path in download.names)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["a.zip"]

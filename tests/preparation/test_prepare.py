import json
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from PIL import Image
from rasterio.warp import reproject

from mmseg_mining.apis import prepare
from mmseg_mining.errors import InputError
from mmseg_mining.io.dataset_folder import SPLITS, Manifest
from tests.helpers import (
    UTM,
    box,
    mine_scene,
    north_up,
    read_tile,
    three_sites,
    write_layer,
    write_picture,
    write_raster,
)

PINS = {"val": ["b.*"], "test": ["c.*"]}
ALL_TRAIN = {"split": "1:0:0"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def split_of(manifest):
    return {tile.source: tile.split for tile in manifest.tiles}


def ground_of(root, manifest, split):
    return shapely.union_all([read_tile(root, tile)[2] for tile in manifest.tiles_of(split)])


def test_labels_lie_on_their_pixels_and_each_is_scored_once(tmp_path, out):
    images, _ = three_sites(tmp_path)
    mines = [box(1000 * index + 12, 20, 32, 24) for index in range(3)]
    layer = write_layer(tmp_path / "lon_lat.geojson", mines, to_crs=4326)
    manifest = prepare(images, layer, out, tile=40, bands=[3, 1], **PINS)
    for tile in manifest.tiles:
        image, mask, _ = read_tile(out, tile)
        assert image.shape == (2, 40, 40) and image.dtype == "uint16"
        np.testing.assert_array_equal(mask[mask != 255], (image[0] > 1000)[mask != 255])
    assert manifest.class_pixels("test") == [64 * 96 - 32 * 24, 32 * 24]
    assert Manifest.read(out) == manifest
    assert any(tile.class_pixels[1] == 0 for tile in manifest.tiles)


def test_statistics_are_of_valid_training_pixels_alone(tmp_path, out):
    images, mines = three_sites(tmp_path, dtype="float32", nodata=-1)
    with rasterio.open(images / "a.tif", "r+") as raster:
        values = raster.read()
        values[:, :9] = -1
        raster.write(values)
    write_raster(images / "b.tif", np.full((3, 64, 96), 1e6, "float32"), north_up(1000))
    manifest = prepare(images, mines, out, tile=40, skip_range_check=True, **PINS)
    valid = values[:, 9:].reshape(3, -1).astype(float)
    np.testing.assert_allclose(manifest.imagery.mean, valid.mean(1))
    np.testing.assert_allclose(manifest.imagery.std, valid.std(1))
    np.testing.assert_allclose(manifest.imagery.value_range, np.percentile(valid, [1, 99], 1).T)
    image, mask, _ = read_tile(out, manifest.tiles_of("train")[0])
    assert image.mask[:, :9].all() and (mask[:9] == 255).all() and (mask[9:] != 255).all()


def test_the_papers_filter(tmp_path, out):
    manifest = prepare(*three_sites(tmp_path), out, tile=32, drop_empty=True)
    assert len(manifest.tiles) == 12 and all(tile.class_pixels[1] for tile in manifest.tiles)


@pytest.mark.parametrize("seed", range(4))
def test_scenes_that_overlap_or_share_a_mine_stay_together(tmp_path, out, seed):
    mines = [box(10, 10, 9, 9), box(1040, 10, 100, 20), box(2010, 9, 9, 9), box(3010, 9, 9, 9)]
    for name, col in {"a": 0, "overlap": 50, "b": 1000, "same": 1100, "c": 2000, "d": 3000}.items():
        mine_scene(tmp_path / f"images/{name}.tif", mines, col=col)
    splits = split_of(
        prepare(tmp_path / "images", write_layer(tmp_path / "m.gpkg", mines), out, seed=seed)
    )
    assert splits["a.tif"] == splits["overlap.tif"] and splits["b.tif"] == splits["same.tif"]
    assert set(splits.values()) == set(SPLITS)


def test_pins_take_whole_sites_and_mistakes_are_named(tmp_path, out):
    images, mines = three_sites(tmp_path)
    mine_scene(images / "c2.tif", [box(2012, 20, 32, 24)], col=2020)
    with pytest.raises(InputError, match="both val and test"):
        prepare(images, mines, out, val=["c2.*"], test=["c.*"])
    with pytest.raises(InputError, match="matches no image"):
        prepare(images, mines, out, val=["x.*"])
    assert split_of(prepare(images, mines, out, **PINS)) == {
        "a.tif": "train", "b.tif": "val", "c.tif": "test", "c2.tif": "test",
    }  # fmt: skip


@pytest.mark.parametrize("as_mask", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_one_scene_is_split_by_blocks_alike_on_every_date(tmp_path, out, seed, as_mask):
    random = np.random.default_rng(seed)
    mines = [box(*random.integers(0, 560, 2), *random.integers(8, 40, 2)) for _ in range(25)]
    mask = mine_scene(tmp_path / "images/2020.tif", mines, (600, 600))
    mine_scene(tmp_path / "images/2021.tif", mines, (560, 570), col=23, row=31)
    labels = write_layer(tmp_path / "m.gpkg", mines)
    if as_mask:
        labels = write_raster(tmp_path / "m.tif", mask)
    manifest = prepare(tmp_path / "images", labels, out, tile=128, seed=seed, gap=20)
    grounds = [ground_of(out, manifest, split) for split in SPLITS]
    assert all(a.distance(b) >= 200 for a, b in combinations(grounds, 2))
    for mine in shapely.get_parts(shapely.union_all(mines)):
        assert sum(mine.intersection(ground).area > 0 for ground in grounds) <= 1
    for split in SPLITS:
        assert len({tile.source for tile in manifest.tiles_of(split)}) == 2
        assert manifest.class_pixels(split)[1] > 0
    assert 0.55 < grounds[0].area / shapely.area(grounds).sum() < 0.85


def test_a_date_in_another_crs_keeps_out_of_the_other_splits(tmp_path, out):
    """The imagery's values are its own coordinates, so each pixel tells where it came from."""
    mines = [box(col, row, 12, 12) for col in range(20, 400, 67) for row in range(20, 400, 67)]
    where = (np.mgrid[:400, :400] + 1).astype("float32")
    write_raster(tmp_path / "images/a.tif", where)
    left, _, _, top = rasterio.warp.transform_bounds(UTM, 32649, *box(0, 0, 400, 400).bounds)
    tilted, turned = Affine(10, 0, left, 0, -10, top), np.full((2, 430, 430), np.nan, "float32")
    reproject(where, turned, north_up(), None, None, UTM, None, tilted, "EPSG:32649", np.nan)
    write_raster(tmp_path / "images/b.tif", turned, tilted, "EPSG:32649")
    manifest = prepare(tmp_path / "images", write_layer(tmp_path / "m.gpkg", mines), out, tile=64)
    seen = {split: set() for split in SPLITS}
    for tile in manifest.tiles:
        rows, cols = read_tile(out, tile)[0]
        seen[tile.split] |= set((rows * 1000 + cols).compressed())
    assert all(a and not a & b for a, b in combinations(seen.values(), 2))


def test_a_road_network_is_buffered_and_cut_by_blocks(tmp_path, out):
    corners = [north_up() @ (at, at) for at in range(25, 400, 50)]
    (west, north), (east, south) = north_up() @ (0, 0), north_up() @ (400, 400)
    lines = [shapely.LineString([(x, north), (x, south)]) for x, _ in corners]
    lines += [shapely.LineString([(west, y), (east, y)]) for _, y in corners]
    image = write_raster(tmp_path / "a.tif", np.full((400, 400), 9, "uint8"))
    layer = write_layer(tmp_path / "roads.gpkg", lines)
    with pytest.raises(InputError, match="--line-width"):
        prepare(image, layer, out)
    prepare(image, layer, out, line_width=40)
    whole = prepare(image, layer, tmp_path / "whole", line_width=40, tile=400, **ALL_TRAIN)
    assert whole.class_pixels("train")[1] == 16 * 400 * 4 - 64 * 16
    assert all(Manifest.read(out).class_pixels(split)[1] for split in SPLITS)


def test_one_mine_is_cut_only_on_request(tmp_path, out):
    mines = [box(20, 20, 260, 260)]
    mine_scene(tmp_path / "a.tif", mines, (300, 300))
    inputs = tmp_path / "a.tif", write_layer(tmp_path / "m.gpkg", mines), out
    with pytest.raises(InputError, match="too few separate mines"):
        prepare(*inputs)
    assert {tile.split for tile in prepare(*inputs, cut_objects=True).tiles} == set(SPLITS)


def test_ground_outside_the_aoi_is_ignored(tmp_path, out):
    images, mines = three_sites(tmp_path)
    shape = box(0, 0, 50, 50).difference(box(0, 0, 10, 10))
    aoi = write_layer(tmp_path / "aoi.gpkg", [shape], to_crs=4326)
    manifest = prepare(images, mines, out, aoi=aoi, **ALL_TRAIN)
    assert manifest.class_pixels("train") == [2400 - 32 * 24, 32 * 24]
    assert list(split_of(manifest)) == ["a.tif"]


def test_classes_from_a_field_with_the_small_on_top(tmp_path, out):
    shapes = [box(10, 10, 5, 5), box(5, 5, 30, 30), box(30, 30, 2, 2)]
    mine_scene(tmp_path / "a.tif", shapes)
    layer = write_layer(tmp_path / "m.gpkg", shapes, kind=["尾矿库", "pit ", "Background"])
    with pytest.raises(InputError, match="one of: kind"):
        prepare(tmp_path / "a.tif", layer, out, class_field="type")
    manifest = prepare(tmp_path / "a.tif", layer, out, class_field="kind", **ALL_TRAIN)
    assert manifest.classes == ["background", "pit", "尾矿库"]
    assert manifest.class_pixels("train")[1:] == [900 - 25 - 4, 25]


def test_plain_pictures_with_repeated_names_and_a_site_pattern(tmp_path, out):
    for site in range(1, 4):
        for part in "xy":
            mask = np.tri(32, k=-site, dtype="uint8") * 255
            write_picture(tmp_path / f"in/s{site}/images/{part}.png", mask // 2 + 9)
            write_picture(tmp_path / f"masks/s{site}/{part}_mask.png", mask)
    manifest = prepare(tmp_path / "in", tmp_path / "masks", out, site_pattern=r"/(s\d)/")
    assert len({(tile.site, tile.split) for tile in manifest.tiles}) == 3
    assert len({tile.name for tile in manifest.tiles}) == 6
    for tile in manifest.tiles:
        image, mask, _ = read_tile(out, tile)
        np.testing.assert_array_equal(mask, image[0] > 9)


def test_bands_match_by_name_and_pixel_sizes_are_evened_out(tmp_path, out):
    images, mines = three_sites(tmp_path, names=["B2", "B3", "B4"])
    fine = np.broadcast_to(np.uint16([604, 603, 602])[:, None, None], (3, 128, 192))
    write_raster(images / "b.tif", fine, north_up(1000, size=5), names=["B04", "B03", "B02"])
    manifest = prepare(images, mines, out, bands=[3, 2, 1], **PINS)
    image, mask, _ = read_tile(out, manifest.tiles_of("val")[0])
    assert image.shape == (3, 64, 96) and image[:, 9, 9].tolist() == [604, 603, 602]
    assert mask.sum() == 32 * 24


def test_all_bad_files_are_listed_at_once(tmp_path, out):
    images, mines = three_sites(tmp_path)
    write_raster(images / "d.tif", np.ones((3, 8, 8), "uint8"))
    write_raster(images / "e.tif", np.ones((5, 8, 8), "uint16"))
    (images / "f.tif").write_text("not an image")
    with pytest.raises(InputError, match=r"(?s)d\.tif.*uint8.*e\.tif.*5 band.*f\.tif"):
        prepare(images, mines, out)
    assert not out.exists()


def test_missing_and_misfitting_masks(tmp_path, out):
    images, _ = three_sites(tmp_path)
    write_picture(tmp_path / "masks/a.png", np.tri(64, 96, dtype="uint8"))
    with pytest.raises(InputError, match=r"(?s)b\.tif: none.*c\.tif: none"):
        prepare(images, tmp_path / "masks", out)
    for name in "bc":
        Image.new("L", (9, 9)).save(tmp_path / f"masks/{name}.png")
    with pytest.raises(InputError, match=r"(?s)b\.png: is 9 x 9.*c\.png"):
        prepare(images, tmp_path / "masks", out)


def test_labels_elsewhere_are_named(tmp_path, out):
    images, _ = three_sites(tmp_path)
    with pytest.raises(InputError, match=r"far\.gpkg: marks no ground"):
        prepare(images, write_layer(tmp_path / "far.gpkg", [box(0, 9000, 9, 9)]), out)


def test_only_a_dataset_is_replaced_and_only_on_request(tmp_path, out):
    images, mines = three_sites(tmp_path)
    with pytest.raises(InputError, match="not a dataset folder"):
        prepare(images, mines, images, overwrite=True)
    first = prepare(images, mines, out, tile=32)
    with pytest.raises(InputError, match="--overwrite"):
        prepare(images, mines, out)
    with pytest.raises(InputError):
        prepare(images, mines, out, bands=[9], overwrite=True)
    assert Manifest.read(out) == first
    prepare(images, mines, out, overwrite=True)
    assert len(list(out.rglob("*.tif"))) == 3
    (out / "ann_dir/notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        prepare(images, mines, out, overwrite=True)


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="version 99"):
        Manifest.read(tmp_path)


def test_a_scene_far_larger_than_memory_is_read_by_window(tmp_path, out):
    side = 200_000  # 40 GB, and 160 GB as float32
    profile = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "sparse_ok": True}
    with rasterio.open(
        tmp_path / "huge.tif", "w", "GTiff", side, side, 1, UTM, north_up(size=1), "uint8",
        nodata=0, **profile,
    ) as raster:  # fmt: skip
        raster.write(np.ones((1, 500, 500), "uint8"), window=((0, 500), (0, 500)))
    mines = write_layer(tmp_path / "m.gpkg", [box(5, 5, 9, 9)])
    aoi = write_layer(tmp_path / "aoi.gpkg", [box(0, 0, 300, 300)])
    tracemalloc.start()
    manifest = prepare(tmp_path / "huge.tif", mines, out, aoi=aoi, **ALL_TRAIN)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert manifest.class_pixels("train") == [500**2 - 90**2, 90**2] and peak < 20e6


def test_a_missing_mask_is_not_replaced_by_its_namesake(tmp_path, out):
    for name in ("img/A/t.png", "img/B/t.png", "msk/A/t.png"):
        write_picture(tmp_path / name, np.tri(9, dtype="uint8"))
    with pytest.raises(InputError, match=r"B/t\.png: none found"):
        prepare(tmp_path / "img", tmp_path / "msk", out)


def test_crops_with_no_position_are_grouped_by_their_scenes_name(tmp_path, out):
    for name in (f"{scene}_{row}_0.png" for scene in "abc" for row in (0, 8, 16)):
        for folder in ("images", "masks"):
            write_picture(tmp_path / name[0] / folder / name, np.tri(9, dtype="uint8"))
    manifest = prepare(*(sorted(tmp_path.glob(f"*/{kind}")) for kind in ("images", "masks")), out)
    assert len({(tile.name[0], tile.split) for tile in manifest.tiles}) == 3


@pytest.mark.parametrize(
    "mine",
    [box(20, 290, 560, 25), shapely.MultiPolygon([box(x, 200, 60, 60) for x in (50, 250, 450)])],
)
def test_a_long_mine_or_one_of_several_pits_is_not_cut(tmp_path, out, mine):
    mine_scene(tmp_path / "a.tif", [mine], (600, 600))
    with pytest.raises(InputError, match="too few separate mines"):
        prepare(tmp_path / "a.tif", write_layer(tmp_path / "m.gpkg", [mine]), out)

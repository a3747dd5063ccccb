import csv
import json
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine

from mmseg_mining.apis import measure
from mmseg_mining.errors import InputError
from mmseg_mining.geo import tracing
from tests.helpers import (
    box,
    class_raster,
    hectares,
    north_up,
    write_layer,
    write_picture,
    write_raster,
)

GEOD = pyproj.Geod(ellps="WGS84")
RING = box(10, 10, 40, 40).difference(box(20, 20, 10, 10))
SPECK = box(80, 80, 2, 2)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(tracing, "BLOCK", 32)


@pytest.fixture
def the_map(tmp_path):
    """A ring of 1500 pixels and a speck of 4, with the bottom ten rows unobserved."""
    return class_raster(tmp_path / "map.tif", [(RING, 1), (SPECK, 1), (box(0, 90, 100, 10), 255)])


def layer(name, folder="out"):
    return gpd.read_file(f"{folder}/polygons.gpkg", layer=name)


def test_polygons_are_whole_and_keep_their_holes(the_map, tmp_path):
    summary = measure(the_map, "out")
    ring, speck = layer("polygons").sort_values("hectares", ascending=False).itertuples()
    assert ring.geometry.equals(RING) and speck.geometry.equals(SPECK)
    assert ring.hectares == hectares(1500)
    rows = [(c["id"], c["name"], c["pixels"], c["hectares"]) for c in summary["classes"]]
    assert rows == [(0, "background", 7496, hectares(7496)), (1, "mining", 1504, hectares(1504))]
    assert summary["unobserved_hectares"] == hectares(1000)
    assert json.loads((tmp_path / "out/summary.json").read_text()) == summary


@pytest.mark.parametrize(
    ("crs", "lon", "lat", "pixel"),
    [
        (4326, 117, 26, 1e-4),
        (32650, 117, 26, 10),
        (3857, 117, 26, 11),
        (4326, 20, 60, 2e-4),
        (32634, 20, 60, 10),
        (3857, 20, 60, 20),
        (2227, -121, 37, 33),  # feet
        (4326, 180, -17, 1e-4),
        (32760, 180, -17, 10),
        (3031, 0, -89.999, 10),  # over the pole
    ],
)
@pytest.mark.parametrize("turn", [Affine.scale(1, -1), Affine.rotation(25)], ids=["up", "turned"])
def test_hectares_are_geodesic_in_any_crs(tmp_path, monkeypatch, crs, lon, lat, pixel, turn):
    monkeypatch.setattr(tracing, "BLOCK", 128)
    lons, lats, _ = GEOD.fwd([lon] * 360, [lat] * 360, np.arange(360), [900] * 360)
    expected = abs(GEOD.polygon_area_perimeter(lons, lats)[0]) / 1e4
    project = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform
    x, y = project(lons, lats)
    disc = shapely.Polygon(np.c_[np.mod(x, 360) if crs == 4326 else x, y])
    transform = Affine.translation(*project(lon, lat)) @ turn @ Affine.scale(pixel)
    transform @= Affine.translation(-150, -150)
    path = class_raster(tmp_path / "a.tif", [disc], (300, 300), transform, crs=f"EPSG:{crs}")
    assert measure(path, "out")["disturbed_hectares"] == pytest.approx(expected, rel=0.005)
    assert len(layer("polygons")) == 1


def test_a_minimum_area_and_an_aoi(the_map, tmp_path):
    summary = measure(the_map, "out", min_area=0.05)
    assert summary["disturbed_hectares"] == hectares(1500) and len(layer("polygons")) == 1
    assert summary["below_min_area_hectares"] == hectares(4)
    assert sum(entry["pixels"] for entry in summary["classes"]) == 9000
    aoi = write_layer(tmp_path / "aoi.geojson", [box(-50, 0, 70, 100)], to_crs=4326)
    summary = measure(the_map, "out", aoi=aoi)
    assert summary["disturbed_hectares"] == hectares(400)
    assert summary["observed_hectares"] == hectares(1800)


@pytest.fixture
def permits(tmp_path):
    shapes = [box(0, 0, 30, 20), box(20, 0, 40, 20), box(60, 85, 10, 10), box(900, 0, 9, 9)]
    names, status = ["=1+1", "<b>x</b>", "采石场", "far"], ["active", "expired", "active", "active"]
    return write_layer(tmp_path / "permits.gpkg", shapes, to_crs=4326, name=names, status=status)


def test_overlapping_permits_count_once_in_the_totals(the_map, permits, tmp_path):
    summary = measure(the_map, "out", permits=permits)
    rows = [(p["permit"], p["disturbed_hectares"], p["observed_share"]) for p in summary["permits"]]
    assert rows == [("<b>x</b>", hectares(300), 1), ("=1+1", hectares(200), 1), ("采石场", 0, 0.5)]
    assert summary["inside_permits_hectares"] == hectares(400)
    assert summary["outside_permits_hectares"] == hectares(1104)
    with (tmp_path / "out/permits.csv").open(encoding="utf-8-sig") as file:
        assert [row["permit"] for row in csv.DictReader(file)] == ["<b>x</b>", "'=1+1", "采石场"]


def test_the_inspector_gets_a_point_on_each_site_and_the_nearest_permit(the_map, permits):
    measure(the_map, "out", permits=permits)
    sites = layer("outside_permits").sort_values("hectares")
    assert sites.hectares.tolist() == [hectares(4), hectares(1100)]
    assert sites.nearest_permit.iloc[0] == "采石场"
    assert sites.distance_m.tolist() == pytest.approx([np.hypot(100, 30), 0], abs=0.2)
    assert shapely.contains_xy(sites.to_crs(4326).geometry, sites.longitude, sites.latitude).all()


def test_permit_filter_buffer_and_field(the_map, permits):
    def outside(**options):
        return measure(the_map, "out", permits=permits, **options)["outside_permits_hectares"]

    assert outside(permit_where="status = 'active'") == hectares(1304)
    assert outside(permit_buffer=50 / 0.9996) == hectares(1104 - 150)
    rows = measure(the_map, "out", permits=permits, permit_field="status")["permits"]
    assert [row["permit"] for row in rows] == ["expired", "active"]
    for options in (
        {"permit_where": "status = 'x'"},
        {"permit_where": "?!"},
        {"permit_field": "x"},
    ):
        with pytest.raises(InputError, match=r"permits\.gpkg"):
            outside(**options)


def test_permits_that_miss_the_map_are_named(the_map, tmp_path):
    summary = measure(the_map, "out", permits=write_layer(tmp_path / "a.gpkg", [box(500, 0, 9, 9)]))
    assert (
        summary["outside_permits_hectares"] == hectares(1504) and "No permit" in summary["notes"][0]
    )
    with pytest.raises(InputError, match="km away"):
        measure(the_map, "out", permits=write_layer(tmp_path / "b.gpkg", [box(0, 90_000, 9, 9)]))


def test_corrected_polygons_are_measured_and_never_lost(the_map, permits, tmp_path):
    measure(the_map, "out")
    edited = tmp_path / "out/polygons.gpkg"
    # The speck is deleted, and the hole is covered by an overlapping polygon with no class.
    write_layer(
        edited, [RING, box(15, 15, 20, 20)], layer="polygons", **{"class": ["Mining", None]}
    )
    summary = measure(edited, "again", permits=permits)
    assert summary["disturbed_hectares"] == hectares(1600) and len(layer("polygons", "again")) == 1
    assert summary["outside_permits_hectares"] == hectares(1200)
    assert summary["observed_hectares"] == hectares(9000)
    with pytest.raises(InputError, match="was edited"):
        measure(the_map, "out")
    with pytest.raises(InputError, match="is an input"):
        measure(edited, "out", overwrite=True)
    assert measure(the_map, "out", overwrite=True)["disturbed_hectares"] == hectares(1504)


def test_any_polygons_with_classes(tmp_path, permits):
    path = write_layer(
        tmp_path / "a.kml", [box(0, 0, 20, 20), box(5, 5, 5, 5)], to_crs=4326, Name=["pit", "pond"]
    )
    summary = measure(path, "out", class_field="Name", disturbed=["pit"], permits=permits)
    assert [c["hectares"] for c in summary["classes"]] == [None, hectares(375), hectares(25)]
    assert (
        summary["disturbed_hectares"] == hectares(375) and summary["outside_permits_hectares"] == 0
    )
    assert summary["permits"][0]["observed_share"] is None


@pytest.mark.parametrize("kind", ["polygons", "mask", "finer mask"])
@pytest.mark.parametrize("as_polygons", [False, True])
def test_scores_against_a_reference(the_map, tmp_path, kind, as_polygons):
    truth = [box(10, 10, 40, 30), box(0, 85, 10, 15)]  # 100 pixels of it are under nodata
    labels = {
        "polygons": lambda: write_layer(tmp_path / "t.gpkg", truth, to_crs=4326),
        "mask": lambda: class_raster(tmp_path / "t.tif", [(t, 255) for t in truth], nodata=None),
        "finer mask": lambda: class_raster(
            tmp_path / "t.tif", truth, (200, 200), north_up(size=5), nodata=0
        ),
    }[kind]()
    if as_polygons:
        measure(the_map, "first")
    (score,) = measure("first/polygons.gpkg" if as_polygons else the_map, "out", labels=labels)[
        "scores"
    ]
    assert score["hit_hectares"] == hectares(1100) and score["missed_hectares"] == hectares(150)
    assert score["false_alarm_hectares"] == hectares(404)
    assert score["iou"] == pytest.approx(1100 / 1654, abs=1e-4)


def test_scores_by_class_leave_unlabelled_ground_out(tmp_path):
    mapped = class_raster(tmp_path / "a.tif", [(box(0, 0, 30, 10), 10), (box(0, 10, 30, 10), 80)])
    truth = class_raster(
        tmp_path / "t.tif",
        [(box(0, 0, 20, 15), 10), (box(0, 15, 20, 5), 80), (box(20, 0, 50, 50), 255)],
    )
    scores = measure(mapped, "out", labels=truth)["scores"]
    assert [row["iou"] for row in scores] == pytest.approx([1, 2 / 3, 1 / 2], abs=1e-4)


def test_no_crs_gives_no_hectares(tmp_path, permits):
    path = write_picture(tmp_path / "a.png", np.tri(40, dtype="uint8") * 255)
    summary = measure(path, "out", labels=path)
    assert (summary["classes"][1]["pixels"], summary["classes"][1]["hectares"]) == (820, None)
    assert summary["scores"][0]["iou"] == 1 and len(layer("polygons")) == 1
    with pytest.raises(InputError, match="no coordinate system"):
        measure(path, "out", permits=permits)


@pytest.mark.parametrize("value", [0, 255])
def test_nothing_mapped_and_nothing_observed(tmp_path, permits, value):
    path = write_raster(tmp_path / "a.tif", np.full((50, 50), value, "uint8"), nodata=255)
    summary = measure(path, "out", permits=permits, labels=permits)
    assert summary["disturbed_hectares"] == summary["outside_permits_hectares"] == 0
    assert summary["observed_hectares"] == hectares(0 if value else 2500)
    assert layer("polygons").empty and layer("outside_permits").empty
    if not value:
        assert measure("out/polygons.gpkg", "again")["disturbed_hectares"] == 0


def test_the_command_imports_no_torch(the_map):
    program = "import sys, mmseg_mining.cli as c; c.main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", program, "measure", the_map, "--out", "out"]
    assert "15.05 ha disturbed" in subprocess.check_output(command, text=True)


def test_a_reference_of_other_classes_needs_a_value_map(the_map, tmp_path):
    labels = class_raster(tmp_path / "t.tif", [(box(60, 0, 9, 9), 1), (RING, 10), (SPECK, 10)])
    with pytest.raises(InputError, match="--label-value-map"):
        measure(the_map, "out", labels=labels)
    assert (
        measure(the_map, "out", labels=labels, label_value_map="10=1,*=0")["scores"][0]["iou"] == 1
    )


def test_a_class_that_an_analyst_invents_is_not_counted_unasked(the_map, tmp_path):
    measure(the_map, "out")
    edited = tmp_path / "out/polygons.gpkg"
    write_layer(edited, [RING, SPECK], layer="polygons", **{"class": ["not mining", "mining"]})
    with pytest.raises(InputError, match="not mining"):
        measure(edited, "again")
    assert measure(edited, "again", disturbed=["mining"])["disturbed_hectares"] == hectares(4)


def test_probabilities_are_not_classes(tmp_path):
    with pytest.raises(InputError, match="probabilities"):
        measure(
            write_raster(tmp_path / "p.tif", np.arange(100, dtype="uint8").reshape(10, 10)), "out"
        )


def test_ragged_ground_is_measured_in_pieces(tmp_path, permits):
    ids = np.random.choice(np.uint8([0, 1, 255]), (100, 100), p=[0.1, 0.8, 0.1])
    rows = measure(write_raster(tmp_path / "a.tif", ids, nodata=255), "out", permits=permits)[
        "permits"
    ]
    assert rows[0]["disturbed_hectares"] == hectares((ids[:20, 20:60] == 1).sum())
    assert rows[0]["observed_share"] == pytest.approx((ids[:20, 20:60] != 255).mean(), abs=1e-3)


def test_a_permit_with_damaged_coordinates_is_named_in_the_report(the_map, tmp_path):
    path = write_layer(tmp_path / "a.geojson", [box(0, 0, 25, 9), box(0, 0, 9, 9)])
    path.write_text(path.read_text().replace("500250.0", '"n/a"', 1))
    with pytest.warns(UserWarning, match="no shape"):
        assert "1 permit(s) have no outline" in measure(the_map, "out", permits=path)["notes"][0]


def test_a_countrys_area_is_right_and_a_globe_of_them_is_refused():
    country = shapely.box(-70, -30, -40, 5)
    measured = measure(write_layer("one.gpkg", [country], crs=4326), "one")
    expected = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(country.segmentize(0.01))[0])
    assert measured["disturbed_hectares"] == pytest.approx(expected / 1e4, rel=1e-6)
    globe = [shapely.box(west, -60, west + 30, 60) for west in range(-180, 180, 30)]
    with pytest.raises(InputError, match="opposite sides of the globe"):
        measure(write_layer("all.gpkg", globe, crs=4326), "all")

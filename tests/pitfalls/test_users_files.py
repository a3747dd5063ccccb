"""What --overwrite spares, and two runs with one --out."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import geopandas as gpd
import pyogrio
import pytest

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.files import claim
from tests.helpers import box, class_raster, threshold_model, write_layer, write_picture
from tests.pitfalls.scenes import IMAGE, MINES, predict, prepare, save


def layers(path):
    return set(pyogrio.list_layers(path)[:, 0])


@pytest.mark.parametrize("overwrite", [False, True])
def test_files_that_a_command_does_not_write_stay(overwrite):
    the_map = class_raster("m.tif", MINES)
    for folder, run in {
        "a": lambda: apis.measure(the_map, "a", overwrite=overwrite),
        "b": lambda: apis.change(the_map, the_map, "b", overwrite=overwrite),
        "maps/s": lambda: predict(save(), overwrite=overwrite),
    }.items():
        own = [Path(folder, name) for name in ("permits.csv", "scenes.csv", "roads.gpkg")]
        Path(folder).mkdir(parents=True)
        for path in own:
            path.write_text("mine")
        assert not {path.name for path in own} & set(run()["files"])
        assert all(path.read_text() == "mine" for path in own)


def test_what_an_earlier_result_listed_goes_but_only_from_its_own_folder():
    the_map = class_raster("m.tif", MINES)
    summary = apis.measure(the_map, "out", permits=write_layer("p.gpkg", MINES))
    summary["files"]["../p.gpkg"] = ""
    Path("out/summary.json").write_text(json.dumps(summary))
    apis.measure(class_raster("other.tif", MINES), "out", overwrite=True)
    assert not Path("out/permits.csv").exists() and Path("p.gpkg").exists()


def test_no_input_is_replaced():
    the_map, model = class_raster("m.tif", MINES), threshold_model("m.safetensors")
    mask = class_raster("maps/s/probability.tif", MINES[:1])
    project = write_layer("project.gpkg", [box(0, 0, 50, 50)], layer="aoi")
    picture = write_picture(Path("s.png"), (IMAGE // 10).astype("uint8").transpose(1, 2, 0))
    for command in (
        lambda: predict(save(), mask=mask, overwrite=True),
        lambda: apis.sample(the_map, project, aoi=f"{project}::aoi", overwrite=True),
        lambda: apis.explain(model, picture, picture, overwrite=True),
    ):
        with pytest.raises(InputError, match="is an input"):
            command()


def test_a_geopackages_other_layers_stay():
    the_map = class_raster("m.tif", MINES)
    write_layer("project.gpkg", MINES[:1], layer="notes")
    for count in (200, 300):
        points = apis.sample(the_map, "project.gpkg", points=count, overwrite=True)
    assert layers("project.gpkg") == {"notes", "project"}
    assert len(gpd.read_file("project.gpkg", layer="project")) == len(points) == 300

    with pytest.raises(InputError, match="no sample"):
        apis.sample(the_map, write_layer("site.gpkg", MINES), overwrite=True)

    apis.measure(the_map, "out", permits=write_layer("p.gpkg", MINES[:1]))
    write_layer("out/polygons.gpkg", MINES[:1], layer="notes")
    for overwrite in (True, False):
        apis.measure(the_map, "out", overwrite=overwrite)
        assert layers("out/polygons.gpkg") == {"notes", "polygons", "observed", "map_extent"}
    assert gpd.read_file("out/polygons.gpkg", layer="notes").geometry[0].equals(MINES[0])
    assert len(gpd.read_file("out/polygons.gpkg", layer="polygons")) == 3


def test_a_second_run_is_refused_while_the_first_writes():
    the_map = class_raster("m.tif", MINES)
    commands = (
        lambda: predict(save(), out="out"),
        lambda: prepare(save(), "out"),
        lambda: apis.measure(the_map, "out"),
        lambda: apis.change(the_map, the_map, "out"),
        lambda: apis.roads(the_map, "out"),
    )
    work = Path(".out.partial-1")
    work.mkdir()
    with claim(Path("out")), ThreadPoolExecutor(1) as other_run:
        for command in commands:
            with pytest.raises(InputError, match="another run"):
                other_run.submit(command).result()
    assert work.exists()
    apis.measure(the_map, "out")
    assert not list(Path().glob(".*"))

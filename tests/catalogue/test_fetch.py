"""`fetch`, against medians worked out in NumPy and servers on loopback."""

import json
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path
from urllib.request import urlopen

import geopandas as gpd
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from rio_cogeo import cog_validate

from mmseg_mining import apis
from mmseg_mining.catalogue import compositing, fetching, planning, search
from mmseg_mining.catalogue.periods import periods_of
from mmseg_mining.cli import main
from mmseg_mining.errors import InputError
from mmseg_mining.io.products import stac
from mmseg_mining.io.scene import Scene
from tests.catalogue.scenes import (
    DAYS,
    GROUND,
    HEIGHT,
    RGB,
    WIDTH,
    expected,
    items_of,
    save_items,
    served,
    set_faults,
    write_catalogue,
    write_item,
)
from tests.helpers import UTM, box, north_up, read_band, threshold_model, write_layer

AREA = gpd.GeoSeries([box(0.2, 0.2, WIDTH - 0.4, HEIGHT - 0.4)], crs=UTM)
SECRET = "?sig=hunter2"


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(compositing, "WAITS", (0, 0))
    monkeypatch.setitem(compositing.OVER_HTTP, "GDAL_HTTP_RETRY_DELAY", 0.01)
    monkeypatch.setattr(search, "RETRY", search.RETRY.new(backoff_factor=0))


@pytest.fixture
def local(tmp_path):
    return write_catalogue(tmp_path / "store")


@pytest.fixture
def server(tmp_path):
    with served(tmp_path / "store") as url:
        write_catalogue(tmp_path / "store", url)
        yield url


STORE = Path("store")


def fetch(catalog, dates="2023", aoi=AREA, out="out", **options):
    return apis.fetch(aoi, dates, out, catalog=catalog, **options)


def assert_is_the_median(composite, days=(0, 1, 2)):
    median, count = expected(days)
    with rasterio.open(composite.path) as raster:
        assert (raster.transform, raster.descriptions) == (north_up(), tuple(RGB))
        assert (raster.scales, raster.offsets) == ((1e-4,) * 3, (0,) * 3)
        image = raster.read(masked=True)
    assert np.array_equal(image.mask, median.mask)
    assert np.array_equal(image.filled(0), median.round().filled(0))
    assert np.array_equal(read_band(composite.clear_looks), count)
    assert composite.never_clear == pytest.approx((count == 0).mean(), abs=1e-5)


def test_a_real_stac_server(server, monkeypatch):
    monkeypatch.setattr(search, "PAGE", 2)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [
        Path(sys.executable).with_name("rustac"),
        "serve",
        "store/items.json",
        "-a",
        address,
        "--create-collections",
    ]
    with subprocess.Popen(command) as api:
        try:
            for _ in range(200):
                try:
                    urlopen(f"http://{address}").close()
                    break
                except OSError:
                    time.sleep(0.05)
            (composite,) = fetch(f"http://{address}").composites
            (august,) = fetch(f"http://{address}", "2023-08-01/2023-08-18", out="august").composites
            with pytest.raises(InputError, match="has no item"):
                fetch(f"http://{address}", "2022")
        finally:
            api.kill()
    assert_is_the_median(composite)
    assert_is_the_median(august, (1, 2))
    assert len(composite.items) == 6 and cog_validate(composite.path)[0]


def test_a_folder_for_each_period_which_predict_takes_as_it_is(local, capsys):
    write_layer("aoi.gpkg", AREA)
    options = "--aoi aoi.gpkg --dates 2023-06/2023-08 --every month --out out --catalog"
    main(["fetch", *options.split(), str(local)])
    printed = capsys.readouterr().out
    assert "2 image(s) of 6 item(s): up to" in printed and "in 2023-06" in printed
    july, august = fetch(local, "2023-06/2023-08", every="month").composites
    assert_is_the_median(july, [0])
    assert_is_the_median(august, [1, 2])
    assert (
        august.path.parent == Path("out/2023-08")
        and Scene.open(august.path).header.date == "2023-08"
    )
    with rasterio.open(august.path) as raster:
        assert raster.tags()["DATES"] == ",".join(DAYS[1:])
        assert json.loads(raster.tags()["ITEMS"]) == august.items
    model = threshold_model("m.safetensors", band_names=["B04", "B03", "B02"], threshold=1100.5)
    exactly = {"skip_range_check": True, "precision": "float32"}
    (scene,) = apis.predict(model, "out/2023-07", "maps", **exactly).scenes
    assert scene.summary["classes"][1]["pixels"] == (expected([0])[0][0] > 1100).sum()
    history = apis.predict(model, "out", "history", skip_range_check=True).result
    assert [row["date"] for row in history["dates"]] == ["2023-07", "2023-08"]


def test_leaving_items_out(local):
    assert_is_the_median(fetch(local, max_cloud=15).composites[0], (0, 1))
    skipped = [f"S2A_{tile}_{DAYS[0]}" for tile in ("east", "west")]
    assert_is_the_median(fetch(local, skip=skipped, out="skipped").composites[0], (1, 2))
    assert_is_the_median(fetch(local, months="7", out="july").composites[0], [0])


def test_an_item_that_wrongly_says_that_it_still_has_the_offset(local):
    items = items_of(STORE)
    for item in items:
        item["properties"]["earthsearch:boa_offset_applied"] = False
    assert_is_the_median(fetch(save_items(STORE, items)).composites[0])


def test_only_what_other_options_made_needs_overwrite(local):
    first = fetch(local).composites[0].path.stat().st_mtime_ns
    again = fetch(local)
    assert again.plan.done == 1 and again.composites[0].path.stat().st_mtime_ns == first
    with pytest.raises(InputError, match="--overwrite"):
        fetch(local, max_cloud=15)
    assert_is_the_median(fetch(local, max_cloud=15, overwrite=True).composites[0], (0, 1))
    assert not fetch(local, out="dry", dry_run=True).composites and not Path("dry").exists()


def test_scattered_outlines_get_an_image_for_each_cluster_and_little_is_read(tmp_path):
    image = np.random.randint(200, 1500, (3, 2048, 2048), "uint16")
    outlines = [box(20, 20, 10, 10), box(100, 60, 10, 10), box(1900, 1900, 20, 20)]
    with served(STORE) as url:
        item = write_item(
            STORE, "S2A_a", DAYS[0], image, np.full((1024, 1024), 4), north_up(), url=url
        )
        save_items(STORE, [item])
        fetched = fetch(url, aoi=gpd.GeoSeries(outlines, crs=UTM), buffer=95)
    south, north = fetched.composites
    assert np.array_equal(read_band(north.path), image[0, 10:80, 10:120])
    assert np.array_equal(read_band(south.path), image[0, 1890:1930, 1890:1930])
    sent = sum(int(line.split()[-1]) for line in (STORE / "requests.log").read_text().splitlines())
    assert sent < image.nbytes / 15 and sent < 1.5e6 * fetched.plan.megabytes


def ramp(crs, transform, side=200):
    """Red rises eastwards and green northwards, by one for each 10 m or so."""
    x, y = transform @ np.meshgrid(np.arange(side) + 0.5, np.arange(side) + 0.5)
    points = gpd.GeoSeries.from_xy(x.ravel(), y.ravel(), crs=crs).to_crs(4326)
    east, north = (points.x % 6 + 3) % 6 - 3, points.y - 60
    return np.reshape([2000 + 5500 * east, 2000 + 11_000 * north, 0 * east + 500], (3, side, side))


@pytest.mark.parametrize(("edge", "zones"), [(120, (50, 51)), (180, (60, 1))])
def test_across_a_zones_edge_and_the_antimeridian(edge, zones):
    items = []
    for zone, side in zip(zones, (-1, 1), strict=True):
        crs, lon = f"EPSG:{32600 + zone}", (edge + side * 0.012 + 180) % 360 - 180
        x, y = gpd.GeoSeries.from_xy([lon], [60], crs=4326).to_crs(crs).total_bounds[:2] // 20 * 20
        place = Affine(10, 0, x - 1000, 0, -10, y + 1000)
        image = ramp(crs, place).round().astype("uint16")
        items.append(
            write_item(STORE, f"S2A_{zone}", DAYS[0], image, np.full((100, 100), 4), place, crs)
        )
    east = (edge + 180) % 360 - 180
    halves = [
        shapely.box(edge - 0.02, 59.995, edge, 60.005),
        shapely.box(east, 59.995, east + 0.02, 60.005),
    ]
    (composite,) = fetch(save_items(STORE, items), aoi=gpd.GeoSeries(halves, crs=4326)).composites
    with rasterio.open(composite.path) as raster:
        assert raster.width < 250 and composite.never_clear == 0
        truth = ramp(raster.crs, raster.transform, 250)[:, : raster.height, : raster.width]
        assert np.abs(raster.read(masked=True) - truth).max() < 1.6
    assert read_band(composite.clear_looks).max() == 1  # one overpass, in two zones


@pytest.mark.parametrize(
    "faults",
    [
        {"page=2": [503, 429]},
        {"page=1": ["empty"]},
        {"GET /S2A_east_2023-08-03/B03": [500, 503, "cut"]},
        {"/S2A_east_2023-08-03/SCL": [403, 403]},
    ],
)
def test_a_passing_fault_changes_nothing(server, faults):
    set_faults(STORE, faults)
    assert_is_the_median(fetch(server).composites[0])
    assert not any(json.loads((STORE / "faults.json").read_text()).values())


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"page=2": [500] * 9}, "cannot be reached|status 500"),
        ({"page=2": [400]}, "status 400"),
        ({"page=2": ["html"]}, "other than JSON"),
        ({"page=2": ["end"]}, "6 items match, and gave 3"),
        ({"page=2": ["loop"] * 3}, "same page again"),
        ({"/S2A_east_2023-08-03/B03": [404] * 99}, r"(?s)its green.*--skip S2A_east_2023-08-03"),
        ({"/S2A_east_2023-08-03/B03": [403] * 99}, "may have expired"),
        ({"GET /S2A_east_2023-08-03/B03.*from=[1-9]": [500] * 99}, "its green"),
        ({"GET /S2A_east_2023-08-03/B03": ["cut"] * 99}, "its green"),
    ],
)
def test_a_lasting_fault_is_named_and_leaves_no_image_and_no_token(server, faults, message, caplog):
    items = items_of(STORE)
    for asset in (asset for item in items for asset in item["assets"].values()):
        asset["href"] += SECRET
    save_items(STORE, items)
    set_faults(STORE, faults)
    with pytest.raises(InputError, match=message) as raised:
        fetch(server + SECRET)
    assert not list(Path().glob("out/*.tif"))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text
    set_faults(STORE, {})
    (composite,) = fetch(server + SECRET).composites
    assert_is_the_median(composite)
    assert b"hunter2" not in composite.path.read_bytes()


@pytest.mark.parametrize(("asset", "message"), [("scl", "no cloud mask"), ("blue", "not all of")])
def test_an_item_that_lacks_an_asset(local, asset, message):
    items = items_of(STORE)
    del items[3]["assets"][asset]
    with pytest.raises(InputError, match=f"{items[3]['id']}: .*{message}"):
        fetch(save_items(STORE, items))


def test_it_carries_on_from_the_last_finished_block(local, monkeypatch):
    monkeypatch.setattr(planning, "BLOCK", 32)
    monkeypatch.setattr(fetching, "READS", 1)
    calls, median_of = [], fetching.median_of

    def killed(*arguments):
        calls.append(1)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return median_of(*arguments)

    monkeypatch.setattr(fetching, "median_of", killed)
    with pytest.raises(KeyboardInterrupt):
        fetch(local)
    (composite,) = fetch(local).composites
    assert_is_the_median(composite)
    assert len(calls) == 8 + 1 and len(list(Path("out").iterdir())) == 2


@pytest.mark.slow
def test_on_a_cluster(server):
    from distributed import LocalCluster

    options = {"threads_per_worker": 2, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(
        n_workers=1, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
    ) as cluster:
        (composite,) = fetch(server, scheduler=cluster.scheduler_address).composites
        assert cluster.scheduler.n_tasks >= 7
    assert_is_the_median(composite)


def test_planetary_computers_token_is_renewed_when_it_is_refused(server, monkeypatch):
    from planetary_computer import sas

    monkeypatch.setattr(stac, "PLANETARY_COMPUTER", stac.re.compile("/vsicurl/http://127"))
    tokens = iter(range(99))

    def sign_url(url):
        if "token" not in sas.TOKEN_CACHE:
            sas.TOKEN_CACHE["token"] = next(tokens)
        return f"{url}?sig={sas.TOKEN_CACHE['token']}"

    monkeypatch.setattr(sas, "TOKEN_CACHE", {})
    monkeypatch.setattr(sas, "sign_url", sign_url)
    set_faults(STORE, {r"sig=0 ": [403] * 99})
    assert_is_the_median(fetch(server).composites[0])


def test_an_item_by_its_url_is_a_scene(server):
    item = items_of(STORE)[4]
    item["assets"]["nir"] = item["assets"]["red"] | {"href": "gone.tif"}  # which is never read
    (STORE / "item.json").write_text(json.dumps(item))
    model = threshold_model("m.safetensors", band_names=RGB, threshold=1100.5)
    result = apis.predict(model, f"{server}item.json{SECRET}", "maps", skip_range_check=True).result
    assert result["classes"][1]["pixels"] == (expected([2])[0][0, :, :64] > 1100).sum()
    assert result.dates == [DAYS[2]] and GROUND[2].min() < 1000
    assert not any(b"hunter2" in path.read_bytes() for path in result.folder.iterdir())


def test_a_folder_of_items_reaches_no_server(server):
    Path("in").mkdir()
    Path("in/item.json").write_text(json.dumps(items_of(STORE)[0]))
    with pytest.raises(InputError, match="holds no imagery"):
        apis.prepare("in", None, "data")
    assert not (STORE / "requests.log").read_text()
    model = threshold_model("m.safetensors", band_names=RGB)
    result = apis.predict(model, "in/item.json", "maps", skip_range_check=True).result
    set_faults(STORE, {})
    apis.measure(result.folder, "again")
    assert not (STORE / "requests.log").read_text()


@pytest.mark.parametrize(
    ("given", "spans"),
    [
        (("2020-02",), [("2020-02-01_2020-02-29", "2020-02-01", "2020-02-29")]),
        (
            ("2020/2021", "year", "6-9"),
            [(f"{y}", f"{y}-06-01", f"{y}-09-30") for y in (2020, 2021)],
        ),
        (("2020-07/2021-06", "year", "11-2"), [("2020", "2020-11-01", "2021-02-28")]),
        (
            ("2020-03-30/2020-04", "quarter"),
            [("2020-Q1", "2020-03-30", "2020-03-31"), ("2020-Q2", "2020-04-01", "2020-04-30")],
        ),
    ],
)
def test_periods(given, spans):
    assert [(x.name, str(x.start), str(x.end)) for x in periods_of(*given)] == spans


@pytest.mark.parametrize(
    "given",
    [
        ("01/02/2020",),
        ("2021/2020",),
        ("2021-02-30",),
        ("2020", None, "13"),
        ("2020-01", None, "6"),
    ],
)
def test_dates_that_cannot_be_used(given):
    with pytest.raises(InputError, match=r"--dates|--months"):
        periods_of(*given)


@pytest.mark.parametrize("count", [1, 2, 3, 7, 8, 9, 33, 100])
def test_the_median_of_any_number_of_looks_is_numpys(count):
    random = np.random.default_rng(count)
    values = random.integers(-200, 3000, (count, 3, 40, 20))
    is_hidden = np.broadcast_to(random.random((count, 1, 40, 20)) < 0.4, values.shape)
    looks = np.where(is_hidden, compositing.HIDDEN, values).astype("int16")
    layers = compositing.median_of([[look] for look in looks], values.shape[1:])
    median = np.ma.median(np.ma.array(values, mask=is_hidden), 0).round()
    assert np.array_equal(layers[:-1], median.filled(compositing.NODATA))
    assert np.array_equal(layers[-1], (~is_hidden[:, 0]).sum(0))

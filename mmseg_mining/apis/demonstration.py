"""The whole workflow on a synthetic scene, with no download."""

from itertools import count
from pathlib import Path

import torch

from mmseg_mining.apis.preparing import prepare
from mmseg_mining.apis.training import load_model, test, train
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.pictures import overlay, to_picture
from mmseg_mining.geo.vectors import Layer, burn
from mmseg_mining.preparation.synthetic import synthetic_scene
from mmseg_mining.report.figures import save_panels

CONFIG = "swdf_demo"


def demo(out: PathLike | None = None) -> Path:
    """Generate a mine scene, prepare, train, test and draw. Returns the picture's path.

    Args:
        out: A new or empty folder. By default the first of `demo`, `demo-2`, ... that is free.
    """
    out = _free_folder(out)
    print("1/4 Generating a synthetic mine scene and cutting it into a dataset", flush=True)
    synthetic_scene(896, seed=1).write(out / "synthetic.tif", out / "synthetic_mines.gpkg")
    prepare(out / "synthetic.tif", out / "synthetic_mines.gpkg", out / "dataset", tile=128)

    print("2/4 Training a small SWDF-Net from a random start (about a minute)", flush=True)
    model_file = train(CONFIG, out / "dataset", out / "run")

    print("3/4 Testing on ground that it has not seen", flush=True)
    scores = test(CONFIG, model_file, out / "dataset", out / "run")
    print(f"    Mining IoU on the synthetic test blocks: {scores['IoU.mining']:.1f} %")

    print("4/4 Mapping a second synthetic scene", flush=True)
    scene = synthetic_scene(512, seed=2)
    model, card = load_model(model_file)
    with torch.no_grad():
        inputs = model.data_preprocessor.normalise(torch.from_numpy(scene.image)[None])
        prediction = model(inputs, mode="predict")[0].pred_sem_seg.data[0].numpy()
    truth = burn(Layer("", scene.mines.to_frame("geometry")).on_grid(scene.grid), scene.grid.whole)
    picture = to_picture(scene.image)
    panels = {
        "Synthetic scene": picture,
        "True outlines": overlay(picture, truth, card.palette),
        "SWDF-Net": overlay(picture, prediction, card.palette),
    }
    save_panels(out / "result.png", "Synthetic data: no real place is shown", panels)
    return out / "result.png"


def _free_folder(out: PathLike | None) -> Path:
    if out is None:
        names = (Path("demo" if number == 1 else f"demo-{number}") for number in count(1))
        out = next(name for name in names if not name.exists())
    out = Path(out)
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()):
        raise InputError(out, "is not empty.", "Give --out a new folder.")
    return out

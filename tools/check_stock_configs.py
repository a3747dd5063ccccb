"""Train one config of each of mmseg's stock architectures for a step, with --data, and map with it.

python tools/check_stock_configs.py [FOLDER_OF_CONFIGS ...]
"""

import argparse
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import mmseg
import numpy as np
from mmengine.config import Config

from mmseg_mining import apis
from mmseg_mining.engine.model_settings import needs_whole_crops
from mmseg_mining.errors import InputError
from mmseg_mining.models.loading import dicts_in
from mmseg_mining.preparation.synthetic import synthetic_scene

CONFIGS = Path(mmseg.__file__).parent / ".mim/configs"
TILE = 96
RGB_ONLY = ("mobilenet", "poolformer")
SMALL = ("r18", "hr18s", "tiny", "-t_", "b0", "s12", "stdc1", "-s_", "slim", "r50", "b16", "base")


def smallest_configs(folder: Path) -> Iterator[Path]:
    """One for each family in the folder, as the first word of the names tells."""
    by_size = sorted(sorted(folder.glob("*.py")), key=lambda x: [s not in x.name for s in SMALL])
    families: dict[str, Path] = {}
    for path in by_size:
        families.setdefault(re.split("[-_]", path.stem)[0], path)
    yield from families.values()


def from_a_random_start(path: Path, folder: Path) -> Path:
    cfg: Config = apis.load_config(path)
    for part in list(dicts_in(cfg.model)):
        if part.get("pretrained"):
            part.pretrained = None
        if isinstance(rule := part.get("init_cfg"), dict) and rule.get("type") == "Pretrained":
            part.init_cfg = None
    if needs_whole_crops(cfg.model) and "img_size" in cfg.model.backbone:  # or a step takes minutes
        crop = cfg.model.backbone.img_size = cfg.model.data_preprocessor.size = (TILE, TILE)
        cfg.model.test_cfg.update(crop_size=crop, stride=crop)
        for step in dicts_in(cfg.train_dataloader):
            step.update({"crop_size": crop} if "crop_size" in step else {})
    cfg.dump(folder / path.name)
    return folder / path.name


def check(path: Path, folder: Path) -> None:
    options = {
        "train_cfg.max_iters": 1,
        "train_cfg.val_interval": 1,
        "train_dataloader.batch_size": 2,
        "train_dataloader.num_workers": 0,
        "val_dataloader.num_workers": 0,
        "val_dataloader.dataset.indices": 1,
        "default_hooks.checkpoint": None,
        "log_level": "ERROR",
    }
    with TemporaryDirectory(dir=folder) as scratch:
        run = Path(scratch)
        config = from_a_random_start(path, run)
        data = folder / ("rgb" if path.parent.name.startswith(RGB_ONLY) else "four")
        model = apis.train(config, data, run / "run", cfg_options=options)
        tile = next((data / "img_dir/val").iterdir())
        result = apis.predict(model, tile, run / "map", skip_range_check=True).result
        assert np.isfinite(result["observed_hectares"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all")
    names = parser.parse_args().names or sorted(x.name for x in CONFIGS.glob("[!_]*"))
    failed = False
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        synthetic_scene(512, seed=1).write(folder / "scene.tif", folder / "mines.gpkg")
        # No stock config has four bands.
        for name, bands in {"four": [1, 2, 3, 1], "rgb": [1, 2, 3]}.items():
            files = folder / "scene.tif", folder / "mines.gpkg", folder / name
            apis.prepare(*files, bands=bands, tile=TILE)
        for path in (x for name in names for x in smallest_configs(CONFIGS / name)):
            start, outcome = time.perf_counter(), "ok"
            try:
                check(path, folder)
            except Exception as error:  # every config gets its turn
                is_missing = isinstance(error, InputError) and "needs the package" in error.cause
                outcome = error.cause if is_missing else f"FAILED {error!r:.400}"  # type: ignore[attr-defined]
                failed |= not is_missing
            print(
                f"{path.parent.name}/{path.name} ({time.perf_counter() - start:.0f} s): {outcome}",
                flush=True,
            )
    sys.exit(failed)


if __name__ == "__main__":
    main()

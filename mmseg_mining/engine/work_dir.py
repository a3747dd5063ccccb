"""The files that a run writes, and keeping it from replacing any others."""

import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from mmengine.config import Config

from mmseg_mining.engine.config_files import as_list
from mmseg_mining.engine.fitting import folder_of
from mmseg_mining.errors import InputError
from mmseg_mining.files import check_not_input, claim
from mmseg_mining.io.dataset_folder import MANIFEST, Manifest, eroded_mask_path
from mmseg_mining.io.model_file import MODEL_FILE
from mmseg_mining.models.loading import dicts_in
from mmseg_mining.runtime import process_rank

BEST_CHECKPOINT = re.compile(r"best_(?P<metric>.+)_(iter|epoch)_\d+\.pth")
WEIGHT_SETTINGS = ("checkpoint", "checkpoint_path", "pretrained", "file")


def checkpoints(work_dir: Path) -> list[Path]:
    """Oldest first. mmengine's `last_checkpoint` would break when the folder is moved."""
    steps = {
        path: int(step)
        for unit in ("iter", "epoch")
        for path in work_dir.glob(f"{unit}_*.pth")
        if (step := path.stem.removeprefix(f"{unit}_")).isdigit()
    }
    return sorted(steps, key=steps.__getitem__)


def checkpoint_to_resume(work_dir: str, resume: bool, load_from: str | None) -> str | None:
    """The run's own newest checkpoint; or, as in mmengine, a checkpoint in `load_from`."""
    if not resume:
        return None
    if own := checkpoints(Path(work_dir)):
        return str(own[-1])
    # A model file has no optimiser to resume: it is where a fine-tuning run starts.
    return None if str(load_from).endswith(".safetensors") else load_from


def best_checkpoints(work_dir: Path) -> list[Path]:
    return [path for path in work_dir.glob("best_*.pth") if BEST_CHECKPOINT.fullmatch(path.name)]


def run_files(work_dir: Path) -> list[Path]:
    """The weights that a new run would overwrite, or be confused with."""
    return [*checkpoints(work_dir), *best_checkpoints(work_dir), *work_dir.glob(MODEL_FILE)]


def input_files(cfg: Config) -> list[Path]:
    """The weights that a config starts from or learns from, where they are local files."""
    names = [cfg.get("load_from"), cfg.get("teacher")]
    names += [part.get(key) for part in dicts_in(cfg.model) for key in WEIGHT_SETTINGS]
    paths = [Path(name).expanduser() for name in names if isinstance(name, str | Path)]
    return [path for path in paths if path.is_file()]


def claim_work_dir(cfg: Config) -> AbstractContextManager[None]:
    """The first process claims the folder of a run that trains."""
    is_first = process_rank(cfg.get("launcher", "none")) == 0
    return claim(Path(cfg.work_dir)) if cfg.get("train_cfg") and is_first else nullcontext()


def check_work_dir(cfg: Config) -> None:
    """Stop if training would replace an input, or an earlier run that it was not told to."""
    work_dir = Path(cfg.work_dir)
    can_resume = bool(checkpoints(work_dir))
    if cfg.get("resume") and can_resume:
        # `load_from` may name one of the run's own checkpoints, as mmseg's docs have it.
        check_not_input([work_dir / MODEL_FILE], input_files(cfg))
        return
    check_not_input(run_files(work_dir), input_files(cfg))
    if run_files(work_dir) and not cfg.get("overwrite"):
        if can_resume:
            remedy = "Give another --work-dir, carry on with --resume, or use --overwrite."
            raise InputError(work_dir, "already holds a run.", remedy)
        raise InputError(
            work_dir,
            "already holds a run, with no checkpoint to resume.",
            "Give another --work-dir, or replace it with --overwrite.",
        )


def can_save_config(cfg: Config) -> bool:
    """Whether the config's name is free in the work folder, or is that of an earlier run's copy."""
    copy = Path(cfg.work_dir, Path(cfg.filename).name)
    if not copy.exists():
        return True
    is_saved = re.search(rb"^experiment_name = '.*_\d+'", copy.read_bytes(), re.MULTILINE)
    return bool(is_saved) and copy.resolve() != Path(cfg.filename).resolve()


def check_prediction_folders(cfg: Config) -> None:
    """Stop if the masks or pictures of a test, each named after its tile, would replace data."""
    names = [metric.get("output_dir") for metric in as_list(cfg.get("test_evaluator"))]
    folders = [Path(name) for name in set(names) if name]
    if pictures := (cfg.get("visualizer") or {}).get("save_dir"):
        if Path(pictures).resolve() in [folder.resolve() for folder in folders]:
            raise InputError(
                pictures, "is for both masks and pictures.", "Give --out and --show-dir one each."
            )
        folders.append(Path(pictures))
    for folder in folders:
        for path in (folder.resolve(), *folder.resolve().parents):
            if path.name.endswith("_dir") and path.with_name(MANIFEST).is_file():
                raise InputError(folder, "holds a dataset's own files.", "Write elsewhere.")
        check_not_input([folder], _stock_folders(cfg))
        if root := folder_of(cfg.get("test_dataloader")):  # its masks may be links to other files
            masks = [tile.mask_path(root) for tile in Manifest.read(root).tiles]
            outputs = [folder / mask.name for mask in masks]
            check_not_input(outputs, [*masks, *map(eroded_mask_path, masks)])


def _stock_folders(cfg: Config) -> list[Path]:
    """Where one of mmseg's own datasets has its images and masks."""
    return [
        Path(dataset.get("data_root") or "", prefix)
        for dataset in dicts_in(cfg.get("test_dataloader"))
        for prefix in dataset.get("data_prefix", {}).values()
    ]

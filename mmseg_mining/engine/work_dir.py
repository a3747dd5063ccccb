"""What a run leaves in its work folder."""

from pathlib import Path

from mmengine.config import Config

from mmseg_mining.errors import InputError
from mmseg_mining.io.model_file import MODEL_FILE


def checkpoints(work_dir: Path) -> list[Path]:
    """Oldest first. mmengine's `last_checkpoint` would break when the folder is moved."""
    steps = {
        path: int(step)
        for unit in ("iter", "epoch")
        for path in work_dir.glob(f"{unit}_*.pth")
        if (step := path.stem.removeprefix(f"{unit}_")).isdigit()
    }
    return sorted(steps, key=steps.__getitem__)


def run_files(work_dir: Path) -> list[Path]:
    """The weights that a new run would overwrite, or be confused with."""
    others = [*work_dir.glob("best_*.pth"), *work_dir.glob(MODEL_FILE)]
    return [*checkpoints(work_dir), *others]


def protect_existing_run(cfg: Config) -> None:
    work_dir = Path(cfg.work_dir)
    can_resume = bool(checkpoints(work_dir))
    if run_files(work_dir) and not (cfg.get("overwrite") or (cfg.get("resume") and can_resume)):
        raise InputError(
            work_dir,
            "already holds a run" + ("." if can_resume else ", with no checkpoint to resume."),
            f"Give another --work-dir{', carry on with --resume,' * can_resume} "
            "or replace it with --overwrite.",
        )

"""The single runs of a comparison: planning them, and doing each once."""

import copy
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from math import isfinite
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmseg_mining.apis.training import load_config, load_model, test, train
from mmseg_mining.comparison.scores import Run
from mmseg_mining.engine.configuration import fit_to_dataset, use_dataset
from mmseg_mining.engine.work_dir import checkpoints
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation.cost import count_flops, count_parameters
from mmseg_mining.files import PathLike, digest_of, read_json, write_json
from mmseg_mining.io.dataset_folder import MANIFEST
from mmseg_mining.io.model_file import MODEL_FILE
from mmseg_mining.io.result_folder import file_hash

COSTED_SIDE = 256
# A config that does not adapt still gets its source in the target's units and pixel size.
SOURCE_ONLY = {"target": None, "target_pipelines": {"target_pipeline": [{"type": "LoadRaster"}]}}
NO_BEARING_ON_WEIGHTS = ("log_level", "log_processor", "default_hooks", "visualizer", "check_data")


@dataclass(frozen=True)
class Entry:
    """One row of the table. `teacher` is the name of the row that it learns from, if any."""

    name: str
    config: PathLike
    options: Mapping[str, Any]
    cfg: Config
    teacher: str | None


def plan(
    configs: Sequence[PathLike], options: Mapping[str, Any], data: Path, target: PathLike | None
) -> list[Entry]:
    """Every config is fitted to the data first, so that none is refused after hours of others."""
    entries: list[Entry] = []
    for config in configs:
        name, cfg, own, teacher = Path(config).stem, load_config(config, options), options, None
        if name in [entry.name for entry in entries] or "model" not in cfg:
            raise InputError(
                config, "describes no model, or has another's name.", "Rename it or leave it out."
            )
        if target and "target" not in cfg:
            own = {**SOURCE_ONLY, **options}
            cfg = load_config(config, own)
        if cfg.model.type == "MPLNetDistiller" and not cfg.get("teacher"):
            teachers = [e.name for e in entries if e.cfg.model.backbone.type == "TwoStreamResNet"]
            if not teachers:
                raise InputError(config, "has no teacher.", "List a teacher config before it.")
            teacher = teachers[-1]
        else:
            trial = copy.deepcopy(cfg)
            use_dataset(trial, data)
            trial.merge_from_dict({"target": str(target)} if target else {})
            fit_to_dataset(trial)
        entries.append(Entry(name, config, own, cfg, teacher))
    return entries


@dataclass(frozen=True)
class Protocol:
    """What every run has in common."""

    evaluator: list[dict]
    target: PathLike | None
    split: str
    amp: bool
    announce: Callable[[Path], None] | None

    def run(self, entry: Entry, dataset: Path, fold: int, seed: int, folder: Path) -> Run:
        teacher = entry.teacher and folder.parents[1] / entry.teacher / folder.name / MODEL_FILE
        tested, model = Path(self.target or dataset), folder / MODEL_FILE
        settings = {k: x for k, x in entry.cfg.to_dict().items() if k not in NO_BEARING_ON_WEIGHTS}
        files = (dataset / MANIFEST, tested / MANIFEST, teacher or entry.cfg.get("teacher"))
        _claim(folder, digest_of([settings, [file_hash(Path(x)) for x in files if x], self.amp]))
        record = folder / f"{self.split}_{digest_of(self.evaluator)[:8]}.json"
        if self.announce and not record.exists():
            self.announce(folder)
        if not model.exists():
            train(
                entry.config,
                dataset,
                folder,
                teacher=teacher,
                target=self.target,
                resume=True,
                amp=self.amp,
                seed=seed,
                cfg_options=entry.options,
            )
            # Dozens of runs would fill a disk, and the model file has the weights.
            for path in checkpoints(folder):
                path.unlink()
            record.unlink(missing_ok=True)
        if not record.exists():
            write_json(record, asdict(self._score(entry, model, tested, fold, seed)))
        return Run(**read_json(record))

    def _score(self, entry: Entry, model: Path, dataset: Path, fold: int, seed: int) -> Run:
        with tempfile.TemporaryDirectory() as scratch:
            file, (first, *others) = Path(scratch, "counts.json"), self.evaluator
            metrics = test(
                entry.config,
                model,
                dataset,
                model.parent,
                split=self.split,
                evaluator=[{**first, "counts_file": str(file)}, *others],
                cfg_options=entry.options,
            )
            counts = read_json(file)
        network, _ = load_model(model)
        inputs = torch.zeros(1, len(network.data_preprocessor.mean), COSTED_SIDE, COSTED_SIDE)
        costs = count_parameters(network), count_flops(network, inputs)
        return Run(fold, seed, counts, {k: x for k, x in metrics.items() if isfinite(x)}, *costs)


def _claim(folder: Path, digest: str) -> None:
    """A run's folder is for one config, dataset, teacher and set of options."""
    path = folder / "inputs.json"
    if not (folder / MODEL_FILE).exists() and not checkpoints(folder):
        write_json(path, digest)
    elif not path.exists() or read_json(path) != digest:
        raise InputError(
            folder,
            "holds a run of other data or settings, which would not be comparable.",
            "Give another --out, or delete that folder.",
        )

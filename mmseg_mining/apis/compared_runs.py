"""The single runs of a comparison: planning them, and doing each once."""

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
from mmseg_mining.engine.config import ResolvedConfig, resolve_config
from mmseg_mining.engine.networks import declared, inference_config, require_registered
from mmseg_mining.engine.work_dir import best_checkpoints, checkpoints, input_files
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation.cost import count_flops, count_parameters
from mmseg_mining.files import PathLike, claim, digest_of, read_json, write_json
from mmseg_mining.io.dataset_folder import MANIFEST
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard
from mmseg_mining.io.result_folder import file_hash

COSTED_SIDE = 256
# A config that does not adapt still gets its source in the target's units and pixel size.
SOURCE_ONLY = {"target_pipelines": {"target_pipeline": [{"type": "LoadRaster"}]}}
NO_BEARING_ON_WEIGHTS = ("log_level", "log_processor", "default_hooks", "visualizer", "check_data")


@dataclass(frozen=True)
class Entry:
    """One row of the table.

    Attributes:
        cfg: The config with its options, before any dataset.
        teacher: The name of the row that it learns from, if any.
        resolved: The config on the whole dataset. None if its teacher has yet to be trained.
    """

    name: str
    config: PathLike
    options: Mapping[str, Any]
    cfg: Config
    teacher: str | None
    resolved: ResolvedConfig | None


def plan(
    configs: Sequence[PathLike], options: Mapping[str, Any], data: Path, target: PathLike | None
) -> list[Entry]:
    """Every config is resolved first, so that none is refused after hours of others."""
    entries: list[Entry] = []
    for config in configs:
        name, cfg, own = Path(config).stem, load_config(config, options), dict(options)
        if name in [entry.name for entry in entries]:
            raise InputError(config, "is a duplicate config name.", "Rename it or leave it out.")
        if target:
            own = {"target": str(target), **({} if "target" in cfg else SOURCE_ONLY), **options}
            cfg = load_config(config, own)
        teacher = resolved = None
        if declared(cfg.get("model", {}), "needs_teacher") and not cfg.get("teacher"):
            settings_for = declared(cfg.model, "settings_for_teacher")
            teachers = [e.name for e in entries if settings_for(e.cfg.model) is not None]
            if not teachers:
                raise InputError(config, "has no teacher.", "List a teacher config before it.")
            teacher = teachers[-1]
        else:
            resolved = resolve_config(config, own, data=data)
        require_registered(inference_config(cfg.model), Path(config))
        entries.append(Entry(name, config, own, cfg, teacher, resolved))
    return entries


def check_same_jitter(runs: Sequence[tuple[Entry, Path]]) -> None:
    """Stop before new runs join those whose config has colour jitter, but whose model records none.

    Those had weaker jitter, which their configs do not show.
    """
    if all((folder / MODEL_FILE).exists() for _, folder in runs):
        return
    for entry, folder in runs:
        loader = (entry.resolved or entry.cfg).get("train_dataloader") or {}
        pipeline = loader.get("dataset", {}).get("pipeline", [])
        is_jittered = any(step.get("type") == "RandomRadiometry" for step in pipeline)
        model = folder / MODEL_FILE
        if is_jittered and model.exists() and "jitter" not in ModelCard.read(model).training:
            raise _not_comparable(folder)


@dataclass(frozen=True)
class Protocol:
    """What every run has in common."""

    evaluator: list[dict]
    target: PathLike | None
    split: str
    amp: bool
    announce: Callable[[Path], None] | None

    def run(self, entry: Entry, dataset: Path, fold: int, seed: int, folder: Path) -> Run:
        with claim(folder):
            return self._run(entry, dataset, fold, seed, folder)

    def _run(self, entry: Entry, dataset: Path, fold: int, seed: int, folder: Path) -> Run:
        teacher = entry.teacher and folder.parents[1] / entry.teacher / folder.name / MODEL_FILE
        tested, model = Path(self.target or dataset), folder / MODEL_FILE
        settings, start = self._settings(entry.cfg), str(entry.cfg.get("load_from") or "")
        files = (dataset / MANIFEST, tested / MANIFEST, teacher or entry.cfg.get("teacher"))
        inputs = [settings, [file_hash(Path(path)) for path in files if path], self.amp]
        digests = [digest_of(inputs + [file_hash(path) for path in input_files(entry.cfg)])]
        # Earlier folders do not record the starting weights. From a checkpoint, they hold that
        # checkpoint's run resumed, and no fine-tuning.
        if not start or start.endswith(".safetensors"):
            digests.append(digest_of(inputs))
        _check_inputs(folder, digests)
        record = folder / f"{self.split}_{digest_of(self.evaluator)[:8]}.json"
        if self.announce and not record.exists():
            self.announce(folder)
        if not model.exists():
            train(
                entry.config,
                dataset,
                folder,
                teacher=teacher,
                amp=self.amp,
                seed=seed,
                # With no checkpoint of its own, mmengine would resume the run in `load_from`.
                cfg_options={**entry.options, "resume": bool(checkpoints(folder))},
            )
            # Dozens of runs would fill a disk, and the model file has the weights.
            for path in (*checkpoints(folder), *best_checkpoints(folder)):
                path.unlink()
            record.unlink(missing_ok=True)
        if not record.exists():
            write_json(record, asdict(self._score(entry, model, tested, fold, seed)))
        return Run(**read_json(record))

    def _settings(self, cfg: Config) -> dict[str, Any]:
        """All that bears on the weights. The target counts by its content, and not by its path."""
        settings = {k: x for k, x in cfg.to_dict().items() if k not in NO_BEARING_ON_WEIGHTS}
        if self.target:
            settings["target"] = None
        saving = cfg.get("default_hooks", {}).get("checkpoint") or {}
        if saving.get("save_best"):
            settings["save_best"] = [saving["save_best"], saving.get("rule")]
        return settings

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


def _check_inputs(folder: Path, digests: list[str]) -> None:
    """A run's folder is for one config, dataset, teacher and set of options."""
    path = folder / "inputs.json"
    if not (folder / MODEL_FILE).exists() and not checkpoints(folder):
        write_json(path, digests[0])
    elif not path.exists() or read_json(path) not in digests:
        raise _not_comparable(folder)


def _not_comparable(folder: Path) -> InputError:
    return InputError(
        folder,
        "holds a run of other data or settings, which would not be comparable.",
        "Give another --out, or delete that folder.",
    )

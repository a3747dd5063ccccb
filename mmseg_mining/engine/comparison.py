"""Several configs, trained and tested alike: planning the runs, doing each once, and the table."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from math import isfinite
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from mmengine.config import Config

from mmseg_mining.engine.config import ResolvedConfig, Scoring, resolve_config
from mmseg_mining.engine.config_files import as_list, load_config
from mmseg_mining.engine.runner import run_test, run_training
from mmseg_mining.engine.work_dir import best_checkpoints, checkpoints, input_files
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation.comparison import Run, summarise
from mmseg_mining.evaluation.confusion_metric import indices_of
from mmseg_mining.evaluation.cost import count_flops, count_parameters
from mmseg_mining.files import PathLike, claim, digest_of, read_json, write_json
from mmseg_mining.io.dataset_folder import MANIFEST, Manifest
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard
from mmseg_mining.io.result_folder import file_hash, new_result
from mmseg_mining.models.loading import check_registered, declared, inference_config, load_model
from mmseg_mining.preparation.folds import assign_folds, whole_site_of, write_fold
from mmseg_mining.report.comparison import FILES, as_markdown, write_tables

COSTED_SIDE = 256
# A config that does not adapt still gets its source in the target's units and pixel size.
SOURCE_ONLY = {"target_pipelines": {"target_pipeline": [{"type": "LoadRaster"}]}}
NO_BEARING_ON_WEIGHTS = (
    "log_level",
    "log_processor",
    "default_hooks",
    "visualizer",
    "check_data",
    "device",
)


@dataclass(frozen=True)
class CompareOptions:
    """The options of `apis.compare` that say which runs there are."""

    seeds: Sequence[int]
    folds: int | None
    target: PathLike | None
    split: str
    amp: bool
    device: str | None
    cfg_options: Mapping[str, Any] | None


@dataclass(frozen=True)
class Comparison:
    """The rows of `comparison.csv`, and the text of `comparison.md`."""

    out: Path
    rows: list[dict[str, Any]]
    markdown: str

    def __repr__(self) -> str:
        return self.markdown

    _repr_markdown_ = __repr__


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
        check_registered(inference_config(cfg.model), Path(config))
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
        files = [dataset / MANIFEST, tested / MANIFEST, teacher or entry.cfg.get("teacher")]
        if unlabelled := entry.cfg.get("unlabelled"):
            files.append(Path(unlabelled) / MANIFEST)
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
            # With no checkpoint of its own, mmengine would resume the run in `load_from`.
            flags = {
                "resume": bool(checkpoints(folder)),
                "randomness.seed": seed,
                "work_dir": str(folder),
            }
            cfg = resolve_config(
                entry.config,
                {**entry.options, **flags},
                data=dataset,
                teacher=teacher,
                amp=self.amp,
            )
            run_training(cfg)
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
            scoring = Scoring(
                str(model), self.split, [{**first, "counts_file": str(file)}, *others]
            )
            options = {**entry.options, "work_dir": str(model.parent)}
            metrics = run_test(resolve_config(entry.config, options, data=dataset, scoring=scoring))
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


def compare_configs(
    configs: Sequence[PathLike],
    data: Path,
    out: Path,
    settings: CompareOptions,
    overwrite: bool,
    on_run: Callable[[Path], None] | None,
) -> Comparison:
    """The work of `apis.compare`."""
    seeds, folds, target, split = settings.seeds, settings.folds, settings.target, settings.split
    options = {"log_level": "ERROR", **(settings.cfg_options or {})}
    if settings.device:
        options["device"] = settings.device
    if folds and (target or split != "test"):
        raise InputError("--folds", "cannot go with --target or --split.", "Leave one out.")
    tested = Manifest.read(Path(target or data))
    tiles = tested.tiles if folds else tested.tiles_of(split)
    if not (tiles and tested.classes):
        raise InputError(target or data, f"has no labelled {split} split.", "Prepare it with one.")
    if tested.classes != (classes := Manifest.read(data).classes):
        raise InputError(target, f"lacks the classes {classes}.", "Name them with --classes.")
    entries = plan(configs, options, data, target)
    protocol = Protocol(_evaluator(entries[0]), target, split, settings.amp, on_run)
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".lock")  # several processes may share the folder, a seed each
    with lock:
        datasets = _fold_datasets(data, folds, out) if folds else [data]

    jobs = []
    for seed, (fold, dataset), entry in product(sorted(set(seeds)), enumerate(datasets), entries):
        name = f"fold{fold}_seed{seed}" if folds else f"seed{seed}"
        jobs.append((entry, dataset, fold, seed, out / entry.name / name))
    check_same_jitter([(entry, folder) for entry, *_, folder in jobs])
    runs: dict[str, list[Run]] = {entry.name: [] for entry in entries}
    collapsed = []
    for entry, dataset, fold, seed, folder in jobs:
        runs[entry.name].append(protocol.run(entry, dataset, fold, seed, folder))
        if "collapse" in ModelCard.read(folder / MODEL_FILE).training:
            collapsed.append(f"{entry.name}/{folder.name}")

    sites = {tile.name: whole_site_of(tile) if folds else tile.site for tile in tiles}
    by_site = len(set(sites.values())) > 1
    unit_of = sites if by_site else {name: name for name in sites}
    named = protocol.evaluator[0].get("mean_classes")
    named = named or (tested.classes[1:] if len(tested.classes) == 2 else tested.classes)
    rows = summarise(runs, unit_of, indices_of(named, tested.classes))
    caption = (
        f"Per cent, for {', '.join(named)}; the mean of {len(set(seeds))} seed(s), "
        f"{f'over {folds} folds of sites' if folds else f'on the {split} split'}. "
        f"Intervals are from a paired bootstrap over {len(set(unit_of.values()))} "
        f"{'sites' if by_site else 'tiles'}. "
        f"FLOPs are for {COSTED_SIDE} x {COSTED_SIDE} pixels, as run."
    )
    heads = [entry.cfg.model.decode_head for entry in entries]
    if {"SWDFHead", "UPerHead"} <= {head["type"] for head in heads if isinstance(head, dict)}:
        caption += " SWDFHead's are lowered by a faster fusion, which is no part of the method."
    if collapsed:
        caption += f" Adaptation collapsed in {', '.join(collapsed)}."
    inputs = [path for entry in entries for path in input_files(entry.cfg)]
    with (
        lock,
        new_result(out, FILES, overwrite, inputs, listing="comparison.json") as (stage, summary),
    ):
        summary.update(rows=rows, caption=caption)
        write_tables(stage, rows, caption)
    return Comparison(out, rows, as_markdown(rows, caption))


def _fold_datasets(data: Path, count: int, out: Path) -> list[Path]:
    folders = []
    for sites in assign_folds(data, count):
        digest = digest_of([file_hash(data / MANIFEST), sorted(sites)])
        folders.append(out / "folds" / digest[:12])
        if not folders[-1].exists():
            write_fold(data, sites, folders[-1])
    return folders


def _evaluator(first: Entry) -> list[dict]:
    metrics = [dict(metric) for metric in as_list((first.resolved or first.cfg).test_evaluator)]
    is_counted = metrics[0]["type"] == "ConfusionMetric"
    return metrics if is_counted else [{"type": "ConfusionMetric"}, *metrics]

"""Several configs, trained and tested alike, in one table."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from math import isfinite
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmseg_mining.apis.training import load_config, load_model, test, train
from mmseg_mining.comparison.scores import Run, summarise
from mmseg_mining.comparison.tables import FILES, as_markdown, write_tables
from mmseg_mining.engine.configuration import use_dataset
from mmseg_mining.engine.work_dir import checkpoints
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation.cost import count_flops, count_parameters
from mmseg_mining.evaluation.samples import indices_of
from mmseg_mining.files import PathLike, digest_of, read_json, write_json
from mmseg_mining.formats.dataset_folder import MANIFEST, Manifest
from mmseg_mining.formats.model_file import MODEL_FILE
from mmseg_mining.formats.result_folder import file_hash, new_result
from mmseg_mining.preparation.folds import deal_folds, write_fold

COSTED_SIDE = 256


@dataclass(frozen=True)
class Comparison:
    """The rows of `comparison.csv`, and the text of `comparison.md`."""

    out: Path
    rows: list[dict[str, Any]]
    markdown: str


def compare(
    configs: Sequence[PathLike],
    data: PathLike,
    out: PathLike,
    *,
    seeds: Sequence[int] = (0, 1, 2),
    folds: int | None = None,
    target: PathLike | None = None,
    split: str = "test",
    amp: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    on_run: Callable[[Path], None] | None = None,
) -> Comparison:
    """Train and test each config for each fold and seed. Finished runs are not repeated.

    Args:
        configs: Gains are over the first, whose metrics score them all. An MPLNet student learns
            from the nearest teacher before it in the list.
        data: The dataset folder.
        out: The folder for the runs, and for `comparison.md`, `.csv` and `.png`.
        seeds: One run for each.
        folds: Cross-validate over so many groups of sites, in place of the dataset's own splits.
        target: The dataset to test on, and to adapt to for the configs that do.
        split: The split to score, without `folds`.
        amp: Train in mixed precision.
        cfg_options: Settings to override in every config.
        overwrite: Replace tables that were edited.
        on_run: Called with the folder of each run that still has work to do.
    """
    data, out, options = Path(data), Path(out), {"log_level": "ERROR", **(cfg_options or {})}
    if folds and (target or split != "test"):
        raise InputError("--folds", "cannot go with --target or --split.", "Leave one out.")
    entries = _entries(configs, options, target)
    tested = Manifest.read(Path(target or data))
    tiles = tested.tiles if folds else tested.tiles_of(split)
    if not (tiles and tested.classes):
        raise InputError(target or data, f"has no labelled {split} split.", "Prepare it with one.")
    datasets = _fold_datasets(data, folds, out) if folds else [data]
    protocol = _Protocol(
        _evaluator(configs[0], options, target or data), target, split, amp, options
    )

    runs: dict[str, list[Run]] = {entry.name: [] for entry in entries}
    for seed, (fold, dataset), entry in product(sorted(set(seeds)), enumerate(datasets), entries):
        folder = out / entry.name / f"{f'fold{fold}_' * bool(folds)}seed{seed}"
        runs[entry.name].append(protocol.run(entry, dataset, fold, seed, folder, on_run))

    by_site = len({tile.site for tile in tiles}) > 1
    unit_of = {tile.name: tile.site if by_site else tile.name for tile in tiles}
    named = protocol.evaluator[0].get("mean_classes")
    named = named or tested.classes[len(tested.classes) == 2 :]
    rows = summarise(runs, unit_of, indices_of(named, tested.classes))
    caption = (
        f"Per cent, for {', '.join(named)}; the mean of {len(set(seeds))} seed(s), "
        f"{f'over {folds} folds of sites' if folds else f'on the {split} split'}. "
        f"Intervals are from a paired bootstrap over {len(set(unit_of.values()))} "
        f"{'sites' if by_site else 'tiles'}. FLOPs are for {COSTED_SIDE} x {COSTED_SIDE} pixels."
    )
    with new_result(out, FILES, overwrite, listing="comparison.json") as (stage, summary):
        summary.update(rows=rows, caption=caption)
        write_tables(stage, rows, caption)
    return Comparison(out, rows, as_markdown(rows, caption))


@dataclass(frozen=True)
class _Entry:
    name: str
    config: PathLike
    cfg: Config
    teacher: str | None


def _entries(
    configs: Sequence[PathLike], options: Mapping[str, Any], target: PathLike | None
) -> list[_Entry]:
    """Every config is looked over first, so that none fails after hours of the others."""
    entries: list[_Entry] = []
    for config in configs:
        name, cfg, teacher = Path(config).stem, load_config(config, options), None
        if name in [entry.name for entry in entries] or "model" not in cfg:
            raise InputError(
                config, "describes no model, or has another's name.", "Rename it or leave it out."
            )
        if cfg.model.type == "MPLNetDistiller" and not cfg.get("teacher"):
            teachers = [e.name for e in entries if e.cfg.model.backbone.type == "TwoStreamResNet"]
            if not teachers:
                raise InputError(config, "has no teacher.", "List a teacher config before it.")
            teacher = teachers[-1]
        if "target" in cfg and not target:
            raise InputError(config, "adapts to a target.", "Give one with --target.")
        entries.append(_Entry(name, config, cfg, teacher))
    return entries


def _fold_datasets(data: Path, count: int, out: Path) -> list[Path]:
    folders = []
    for sites in deal_folds(data, count):
        digest = digest_of([file_hash(data / MANIFEST), sorted(sites)])
        folders.append(out / "folds" / digest[:12])
        if not folders[-1].exists():
            write_fold(data, sites, folders[-1])
    return folders


def _evaluator(config: PathLike, options: Mapping[str, Any], data: PathLike) -> list[dict]:
    cfg = load_config(config, options)
    use_dataset(cfg, data)
    metrics = cfg.test_evaluator
    metrics = [dict(metric) for metric in (metrics if isinstance(metrics, list) else [metrics])]
    is_counted = metrics[0]["type"] == "ConfusionMetric"
    return metrics if is_counted else [{"type": "ConfusionMetric"}, *metrics]


@dataclass(frozen=True)
class _Protocol:
    """What every run has in common."""

    evaluator: list[dict]
    target: PathLike | None
    split: str
    amp: bool
    options: Mapping[str, Any]

    def run(
        self,
        entry: _Entry,
        dataset: Path,
        fold: int,
        seed: int,
        folder: Path,
        announce: Callable[[Path], None] | None,
    ) -> Run:
        target = self.target if "target" in entry.cfg else None
        manifests = [file_hash(Path(root, MANIFEST)) for root in (dataset, target) if root]
        _claim(folder, digest_of([entry.cfg.to_dict(), entry.teacher, manifests, self.amp]))
        tested = Path(self.target or dataset)
        scoring = digest_of([self.evaluator, file_hash(tested / MANIFEST)])
        model, record = folder / MODEL_FILE, folder / f"{self.split}_{scoring[:8]}.json"
        if announce and not record.exists():
            announce(folder)
        if not model.exists():
            train(
                entry.config,
                dataset,
                folder,
                teacher=entry.teacher
                and folder.parents[1] / entry.teacher / folder.name / MODEL_FILE,
                target=target,
                resume=True,
                amp=self.amp,
                seed=seed,
                cfg_options=self.options,
            )
            # Dozens of runs would fill a disk, and the model file has the weights.
            for path in checkpoints(folder):
                path.unlink()
        if not record.exists():
            write_json(record, asdict(self._score(entry, model, tested, fold, seed)))
        return Run(**read_json(record))

    def _score(self, entry: _Entry, model: Path, dataset: Path, fold: int, seed: int) -> Run:
        with tempfile.TemporaryDirectory() as scratch:
            file, (first, *others) = Path(scratch, "counts.json"), self.evaluator
            metrics = test(
                entry.config,
                model,
                dataset,
                model.parent,
                split=self.split,
                evaluator=[{**first, "counts_file": str(file)}, *others],
                cfg_options=self.options,
            )
            counts = read_json(file)
        network, _ = load_model(model)
        inputs = torch.zeros(1, len(network.data_preprocessor.mean), COSTED_SIDE, COSTED_SIDE)
        defined = {key: value for key, value in metrics.items() if isfinite(value)}
        return Run(
            fold, seed, counts, defined, count_parameters(network), count_flops(network, inputs)
        )


def _claim(folder: Path, digest: str) -> None:
    """A run's folder is for one config, dataset and set of options."""
    path = folder / "inputs.json"
    if not (folder / MODEL_FILE).exists() and not checkpoints(folder):
        write_json(path, digest)
    elif not path.exists() or read_json(path) != digest:
        raise InputError(
            folder,
            "holds a run of other data or settings, which would not be comparable.",
            "Give another --out, or delete that folder.",
        )

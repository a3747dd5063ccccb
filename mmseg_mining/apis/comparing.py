"""Several configs, trained and tested alike, in one table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmseg_mining.apis.compared_runs import COSTED_SIDE, Entry, Protocol, check_same_jitter, plan
from mmseg_mining.comparison.scores import Run, summarise
from mmseg_mining.comparison.tables import FILES, as_markdown, write_tables
from mmseg_mining.engine.config import as_list
from mmseg_mining.engine.work_dir import input_files
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation.samples import indices_of
from mmseg_mining.files import PathLike, digest_of
from mmseg_mining.io.dataset_folder import MANIFEST, Manifest
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard
from mmseg_mining.io.result_folder import file_hash, new_result
from mmseg_mining.preparation.folds import deal_folds, whole_site_of, write_fold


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
        configs: Gains are over the first, whose metrics score them all. A student learns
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
    tested = Manifest.read(Path(target or data))
    tiles = tested.tiles if folds else tested.tiles_of(split)
    if not (tiles and tested.classes):
        raise InputError(target or data, f"has no labelled {split} split.", "Prepare it with one.")
    if tested.classes != (classes := Manifest.read(data).classes):
        raise InputError(target, f"lacks the classes {classes}.", "Name them with --classes.")
    entries = plan(configs, options, data, target)
    protocol = Protocol(_evaluator(entries[0]), target, split, amp, on_run)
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
        caption += " SWDFHead does UPerHead's fusion in fewer, which is not the method's doing."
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
    for sites in deal_folds(data, count):
        digest = digest_of([file_hash(data / MANIFEST), sorted(sites)])
        folders.append(out / "folds" / digest[:12])
        if not folders[-1].exists():
            write_fold(data, sites, folders[-1])
    return folders


def _evaluator(first: Entry) -> list[dict]:
    metrics = [dict(metric) for metric in as_list((first.resolved or first.cfg).test_evaluator)]
    is_counted = metrics[0]["type"] == "ConfusionMetric"
    return metrics if is_counted else [{"type": "ConfusionMetric"}, *metrics]

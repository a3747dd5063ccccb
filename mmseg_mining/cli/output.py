"""What each command prints."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmseg_mining.errors import bullet_list

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from mmseg_mining.catalogue.fetching import Fetched, Plan
    from mmseg_mining.engine.comparison import Comparison
    from mmseg_mining.inference.batch import SceneResult
    from mmseg_mining.inference.export import Export
    from mmseg_mining.inference.predicting import Prediction
    from mmseg_mining.installation import Diagnosis
    from mmseg_mining.io.dataset_folder import Manifest
    from mmseg_mining.io.result import Result
    from mmseg_mining.preparation.checking import Findings

HEADLINES = {
    "disturbed_hectares": "disturbed",
    "gained_hectares": "gained",
    "lost_hectares": "lost",
    "stable_hectares": "stable",
    "outside_permits_hectares": "outside permits",
    "expired_permits_hectares": "in expired permits",
    "provisional_hectares": "provisional",
    "rejected_hectares": "removed by verdicts",
    "observed_hectares": "observed",
    "unobserved_hectares": "not observed",
}


def print_result(result: "Result") -> None:
    _print_summary(result)
    print(f"  {result.report}")


def _print_summary(summary: Mapping[str, Any]) -> None:
    figures = [
        f"{summary[key]:,.2f} ha {label}"
        for key, label in HEADLINES.items()
        if summary.get(key) is not None and (summary[key] or key != "unobserved_hectares")
    ]
    if summary.get("length_m") is not None:
        figures.insert(0, f"{summary['length_m']:,.0f} m of road")
    print(f"{summary['subject']}: {', '.join(figures) or 'mapped'}")
    for row in summary.get("dates", []):
        print("  {date}: {disturbed_hectares:,.2f} ha, {observed_share:.1%} observed".format(**row))
    for name, kinds in summary.get("removed_hectares", {}).items():
        print(f"  not counted as change ({name.replace('_', ' ')}): {sum(kinds.values()):,.2f} ha")
    for row in summary.get("scores", []):
        if row["iou"] is not None:
            alarm = row["false_alarm_hectares"]
            false_alarm = "" if alarm is None else f", {alarm:,.2f} ha false alarm"
            print(f"  {row['name']}: IoU {100 * row['iou']:.1f} %{false_alarm}")
    _print_notes(summary)


def print_scene(result: "SceneResult") -> None:
    if result.error:
        print(f"error: {result.error}", file=sys.stderr, flush=True)
        return
    _print_summary(result.summary)
    skipped = " (already done)" if result.status == "skipped" else ""
    print(f"  {result.folder / 'report.html'}{skipped}", flush=True)


def print_prediction(prediction: "Prediction") -> None:
    if prediction.combined:
        _print_summary(prediction.combined)
        print(f"  {prediction.out / 'report.html'}")
    if failed := [str(result.scene) for result in prediction.failures]:
        sys.exit(
            f"error: {len(failed)} of {len(prediction.scenes)} scenes failed: {', '.join(failed)}"
        )


def print_plan(plan: "Plan") -> None:
    print(plan, flush=True)


def print_composites(fetched: "Fetched") -> None:
    for image in fetched.composites:
        gaps = f", {image.never_clear:.1%} never clear" if image.never_clear else ""
        print(f"{image.path}: {len(image.items)} item(s){gaps}")
    _print_notes({"notes": fetched.notes})


def print_sample(points: "GeoDataFrame") -> None:
    counts = ", ".join(f"{n} {name}" for name, n in points["map_class"].value_counts().items())
    print(f"Drew {len(points)} points: {counts}.")
    print("Fill in each point's true class under 'reference', then run 'estimate'.")


def print_estimate(summary: "Result") -> None:
    for row in (*summary["classes"], *summary["totals"]):
        unsure = ""
        if "if_no_unsure_hectares" in row:
            ends = "{if_no_unsure_hectares:,.1f} to {if_all_unsure_hectares:,.1f}".format(**row)
            unsure = f"; {ends} ha, as the unsure points fall"
        name = row["name"] if "id" in row else f"in all, {row['name'].replace('_', ' ')}"
        print(
            f"{name}: {row['hectares']:,.1f} +/- {row['hectares_margin']:,.1f} ha "
            f"(mapped: {row['mapped_hectares']:,.1f} ha{unsure})"
        )
    _print_notes(summary)
    print(f"  {summary.report}")


def _print_notes(summary: Mapping[str, Any]) -> None:
    for note in summary["notes"]:
        print(f"  {note}")


def print_report(path: Path) -> None:
    print(f"Open the report: {path}")


def print_model_file(path: Path) -> None:
    from mmseg_mining.io.model_file import ModelCard  # slow to import, and --help needs none

    if not path.exists():
        print(f"Checkpoints: {path.parent}")
        return
    training = ModelCard.read(path).training
    if best := training.get("best"):
        print("Kept the best weights: {metric} was {score:.2f} at step {step}".format(**best))
    if fitted := training.get("calibration"):
        print("Calibration error: {error:.1f} %, from {error_before:.1f} %".format(**fitted))
    print(f"Model file: {path}")


def print_export(export: "Export") -> None:
    print(f"{export.path}: within {export.difference:.1g} of the model's probabilities")


def print_scores(metrics: Mapping[str, float]) -> None:
    headline = [
        key
        for key in metrics
        if re.search(r"^IoU\.|mIoU$|mBF1$|OA$|clDice|PathScore|MinesFound|FalseSites", key)
    ]
    print("  ".join(f"{key}: {metrics[key]:.2f}" for key in headline))


def print_findings(findings: "Findings") -> None:
    print_dataset(findings.manifest, {k: own.tolist() for k, own in findings.class_pixels.items()})
    for caution in findings.cautions:
        print(f"warning: {caution}")
    if findings.contact_sheet:
        print(f"Contact sheet: {findings.contact_sheet}", flush=True)
    if problems := findings.problems:
        listed = bullet_list(problems, len(problems))
        sys.exit(f"error: {len(problems)} problem(s):{listed}\nMend them, or prepare it again.")
    print("No problems found.")


def print_dataset(manifest: "Manifest", counted: Mapping[str, Sequence[int]] | None = None) -> None:
    imagery = manifest.imagery
    bands = [name or str(n) for n, name in zip(imagery.bands, imagery.band_names, strict=True)]
    size = f"{imagery.pixel_size:.3g} m pixels" if imagery.pixel_size else "pixel size unknown"
    print(f"Bands {', '.join(bands)}; {imagery.dtype}; {size}")
    if aux := manifest.aux:
        kind = ", as relief" if aux.as_relief else ""
        print(f"Second modality: {len(aux.imagery.bands)} band(s){kind}")
    for split in ("train", "val", "test"):
        if tiles := manifest.tiles_of(split):
            pixels = counted[split] if counted else manifest.class_pixels(split)
            shares = ", ".join(
                f"{name} {100 * count / sum(pixels):.1f} %" if count else f"no {name}"
                for name, count in zip(manifest.classes, pixels, strict=True)
            )
            sites = len({tile.site for tile in tiles})
            print(
                f"{split:<5} {len(tiles):>6} tile(s) from {sites} site(s): {shares or 'unlabelled'}"
            )


def print_comparison(comparison: "Comparison") -> None:
    print(f"\n{comparison.markdown}\n{Path(comparison.out, 'comparison.md')}")


def print_diagnosis(diagnosis: "Diagnosis") -> None:
    for name, text in {**diagnosis.versions, "stack": diagnosis.stack, **diagnosis.devices}.items():
        print(f"{name:<23} {text}")
    if diagnosis.problems:
        sys.exit("\n".join(f"error: {p.cause}\n    {p.repair}" for p in diagnosis.problems))
    print("No problems found.")

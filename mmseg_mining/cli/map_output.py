"""What the map commands print."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from mmseg_mining.apis.predicting import Prediction
    from mmseg_mining.inference.batch import SceneResult

HEADLINES = {
    "disturbed_hectares": "disturbed",
    "gained_hectares": "gained",
    "lost_hectares": "lost",
    "stable_hectares": "stable",
    "outside_permits_hectares": "outside permits",
    "observed_hectares": "observed",
    "unobserved_hectares": "not observed",
}


def print_summary(summary: Mapping[str, Any]) -> None:
    figures = [
        f"{summary[key]:,.2f} ha {label}"
        for key, label in HEADLINES.items()
        if summary.get(key) is not None and (summary[key] or key != "unobserved_hectares")
    ]
    if summary.get("length_m") is not None:
        figures.insert(0, f"{summary['length_m']:,.0f} m of road")
    print(f"{summary['subject']}: {', '.join(figures) or 'mapped'}")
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
    print_summary(result.summary)
    skipped = " (already done)" if result.status == "skipped" else ""
    print(f"  {result.folder / 'report.html'}{skipped}", flush=True)


def print_prediction(prediction: "Prediction") -> None:
    if prediction.combined:
        print_summary(prediction.combined)
        print(f"  {prediction.out / 'report.html'}")
    if failed := [str(result.scene) for result in prediction.failures]:
        sys.exit(
            f"error: {len(failed)} of {len(prediction.scenes)} scenes failed: {', '.join(failed)}"
        )


def print_sample(points: "GeoDataFrame") -> None:
    counts = ", ".join(f"{n} {name}" for name, n in points["map_class"].value_counts().items())
    print(f"Drew {counts}. Fill in each point's true class under 'reference', then run 'estimate'.")


def print_estimate(summary: Mapping[str, Any]) -> None:
    for row in summary["classes"]:
        print(
            f"{row['name']}: {row['hectares']:,.1f} +/- {row['hectares_margin']:,.1f} ha "
            f"(mapped: {row['mapped_hectares']:,.1f} ha)"
        )
    _print_notes(summary)


def _print_notes(summary: Mapping[str, Any]) -> None:
    for note in summary["notes"]:
        print(f"  {note}")

"""Looking a dataset folder over, before it is trained on."""

from pathlib import Path

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.dataset_folder import CONTACT_SHEET
from mmseg_mining.preparation.checking import Findings, check_dataset
from mmseg_mining.report.contact_sheet import draw_contact_sheet


def check(dataset: PathLike, *, sheet: PathLike | None = None) -> Findings:
    """List all of a dataset's problems and its class shares, and draw some of its tiles.

    Args:
        dataset: The dataset folder.
        sheet: A new file for the picture. By default `contact_sheet.png` in the folder.
    """
    if sheet and Path(sheet).exists():
        raise InputError(sheet, "exists.", "Give --sheet a new name.")
    findings = check_dataset(Path(dataset))
    path = Path(sheet or findings.root / CONTACT_SHEET)
    try:
        draw_contact_sheet(findings.root, findings.manifest, path)
        findings.contact_sheet = path
    except (InputError, OSError) as error:  # as in a dataset that is read-only
        findings.cautions.append(f"no contact sheet; name a file with --sheet ({error})")
    return findings

"""Looking a dataset folder over, before it is trained on."""

from pathlib import Path

from mmseg_mining.files import PathLike
from mmseg_mining.formats.dataset_folder import CONTACT_SHEET
from mmseg_mining.preparation.checking import Findings, check_dataset
from mmseg_mining.report.contact_sheet import draw_contact_sheet


def check(dataset: PathLike, *, sheet: PathLike | None = None) -> Findings:
    """List all of a dataset's problems and its class shares, and draw some of its tiles.

    Args:
        dataset: The dataset folder.
        sheet: Where the picture goes. By default `contact_sheet.png` in the folder.
    """
    findings = check_dataset(Path(dataset))
    findings.contact_sheet = Path(sheet or findings.root / CONTACT_SHEET)
    draw_contact_sheet(findings.root, findings.manifest, findings.contact_sheet)
    return findings

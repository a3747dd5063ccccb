"""The command that looks at the installation."""

import sys
from typing import TYPE_CHECKING

from mmseg_mining.cli.arguments import Commands, add_command

if TYPE_CHECKING:
    from mmseg_mining.apis.diagnosing import Diagnosis


def add_doctor(commands: Commands) -> None:
    add_command(commands, "doctor", "Check the installation, and say how to repair it.", _print)


def _print(diagnosis: "Diagnosis") -> None:
    for name, text in {**diagnosis.versions, "stack": diagnosis.stack, **diagnosis.devices}.items():
        print(f"{name:<23} {text}")
    if diagnosis.problems:
        sys.exit("\n".join(f"error: {p.cause}\n    {p.repair}" for p in diagnosis.problems))
    print("No problems found.")

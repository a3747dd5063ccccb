"""What docs/architecture.md says of the package."""

import re
import subprocess
import sys

from tests.helpers import ROOT


def test_the_files_that_it_names_exist():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    named = set(re.findall(r"`([\w/]+(?:/|\.pyi?|\.html))`", page)) - {"mmseg_mining/"}
    assert len(named) > 30
    assert [name for name in named if not (ROOT / "mmseg_mining" / name).exists()] == []


def test_the_tests_of_geo_and_io_import_no_torch():
    program = "import sys, pytest; assert not pytest.main(); assert 'torch' not in sys.modules"
    folders = "tests/geo", "tests/io"
    subprocess.run([sys.executable, "-c", program, "--co", "-q", *folders], cwd=ROOT, check=True)

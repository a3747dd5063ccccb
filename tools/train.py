"""The same as `mmseg-mining train`."""

import sys

from mmseg_mining.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    main()

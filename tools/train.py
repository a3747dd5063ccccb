"""The same as `mmseg-mining train`."""

import sys

from mmseg_mining.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

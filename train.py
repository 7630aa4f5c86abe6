"""The entry point for `accelerate launch train.py --config RECIPE`: the same as `steadyrag train`."""

import sys

from steadyrag.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

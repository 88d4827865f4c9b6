"""Equivalent to `foretick sweep`."""

import sys

from foretick.cli import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])

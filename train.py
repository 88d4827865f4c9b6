"""Equivalent to `foretick train`."""

import sys

from foretick.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])

"""The gesso command of this package."""

import os
import sys

from ._store import program


def main() -> None:
    os.execv(program(), ["gesso", *sys.argv[1:]])


if __name__ == "__main__":
    main()

"""The gesso command of this package."""

import os
import sys

from ._native import prefix


def main() -> None:
    program = prefix() / "bin" / "gesso"
    if os.path.realpath(program) == os.path.realpath(sys.argv[0]):
        sys.exit("gesso: GESSO_PREFIX names this Python environment, not a build of Gesso. Unset it.")
    os.execv(program, ["gesso", *sys.argv[1:]])


if __name__ == "__main__":
    main()

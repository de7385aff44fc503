"""Runs probe.c, which calls the library for the tests of this folder."""

import os
import subprocess
from pathlib import Path

BIN_DIR = Path(
    os.environ.get("GESSO_BIN_DIR", Path(__file__).resolve().parents[2] / "build" / "bin")
).resolve()
BAD_ARGUMENT, BAD_FILE, IO_ERROR, UNSUPPORTED = 1, 2, 3, 4


def call(*arguments, **options):
    command = [BIN_DIR / "formats_probe", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=60, **options)


def probe(*arguments):
    """The output of a call that must succeed."""
    done = call(*arguments)
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout


def refusal(status, *arguments, **options):
    """The message of a call that must fail with this status."""
    done = call(*arguments, **options)
    assert done.returncode == 100 + status, done.stderr
    return done.stderr.decode()

"""Runs each of the C test programs that were built beside gesso."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
FOLDER = Path(os.environ.get("GESSO_BIN_DIR", ROOT / "build" / "bin")).resolve().parent / "tests" / "bin"
PROGRAMS = sorted(FOLDER.glob("test_*"))


def test_programs_were_built():
    assert PROGRAMS, f"{FOLDER} has no tests: configure with -DGESSO_TESTS=ON"


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)
def test_program(program, tiny_models, lavapipe, sanitised):
    """Where the machine's Vulkan drivers are hidden, lavapipe stands in."""
    on_lavapipe = lavapipe and "vulkan" in program.name and os.environ.get("VK_DRIVER_FILES") == "none"
    environment = {**(lavapipe if on_lavapipe else os.environ), "GESSO_TINY_MODELS": str(tiny_models)}
    # Sanitisers do not see into shaders, and slow the compiling of them several times.
    only = ["plain_as_on_amd"] if sanitised and program.name == "test_vulkan_kernels" else []
    done = subprocess.run(
        [program, *only],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
    )
    output = done.stdout.decode(errors="replace")
    assert done.returncode == 0, output[-8000:]
    if not re.search(r"\[ +OK \]", output):
        assert "SKIPPED" in output, output
        pytest.skip("its device is not here")

"""The ARM64 build under qemu, as the oldest processor of its kind: make test-arm."""

from collections.abc import Callable
from pathlib import Path

import pytest
from platform_support import ODD_CASES, ROOT, SKETCH, assert_is_case, assert_is_demo, launch, programs

BUILD = ROOT / "build" / "arm64"
QEMU = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", BUILD / "libraries"]


def test_demo(native_sketch: Path, tmp_path: Path) -> None:
    assert "NEON kernels" in launch(*QEMU, BUILD / "bin/gesso", "devices")
    launch(*QEMU, BUILD / "bin/gesso", *SKETCH, "-o", tmp_path / "demo.png")
    assert_is_demo(tmp_path / "demo.png", native_sketch)


@pytest.mark.parametrize("program", programs(BUILD), ids=lambda path: path.name)
def test_program(program: Path) -> None:
    assert "[  PASSED  ]" in launch(*QEMU, program)


@pytest.mark.parametrize("case", ODD_CASES)
def test_picture_agrees_with_diffusers(case_flags: Callable, case: str, tmp_path: Path) -> None:
    launch(*QEMU, BUILD / "bin/sd-cli", *case_flags(case), "--backend", "cpu", "-o", tmp_path / "a.png")
    assert_is_case(tmp_path / "a.png", case)

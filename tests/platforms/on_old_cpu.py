"""The ordinary x86-64 build under qemu, which traps what a processor lacks: make test-old-cpu."""

from pathlib import Path

import pytest
from platform_support import SKETCH, assert_is_demo, launch


# qemu64 has SSE3 and nothing later.
@pytest.mark.parametrize(("processor", "level"), [("IvyBridge", "AVX"), ("qemu64", "plain C")])
def test_demo(bin_dir: Path, native_sketch: Path, tmp_path: Path, processor: str, level: str) -> None:
    gesso = ["qemu-x86_64", "-cpu", processor, bin_dir / "gesso"]
    assert f", {level} kernels" in launch(*gesso, "devices", VK_DRIVER_FILES="none", VK_ICD_FILENAMES="none")
    launch(*gesso, *SKETCH, "-o", tmp_path / "demo.png")
    assert_is_demo(tmp_path / "demo.png", native_sketch)

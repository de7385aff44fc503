"""The SPIR-V in the tree was made from the GLSL in the tree."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = Path("tools/make_spirv.py")
BACK_END = Path("src/backends/vulkan")


def check(root: Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, str(root / SCRIPT), "--check"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_spirv_is_up_to_date() -> None:
    result = check(ROOT)
    assert result.returncode == 0, result.stderr


def test_an_edited_shader_is_noticed(tmp_path: Path) -> None:
    shutil.copytree(ROOT / BACK_END, tmp_path / BACK_END)
    (tmp_path / SCRIPT).parent.mkdir()
    shutil.copy(ROOT / SCRIPT, tmp_path / SCRIPT)
    with (tmp_path / BACK_END / "shaders/values.glsl").open("a") as source:
        source.write("\n")
    result = check(tmp_path)
    assert result.returncode == 1
    assert "shaders/values.glsl" in result.stderr

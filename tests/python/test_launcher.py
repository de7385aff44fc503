"""The gesso command that pip installs."""

import os
import subprocess
import sys
from pathlib import Path


def test_it_does_not_start_itself_for_ever(tmp_path):
    launcher = tmp_path / "bin/gesso"
    launcher.parent.mkdir()
    launcher.write_text(f"#!{sys.executable}\nfrom gesso.__main__ import main\nmain()\n")
    launcher.chmod(0o755)
    env = os.environ | {
        "GESSO_PREFIX": str(tmp_path),
        "PYTHONPATH": str(Path(__file__).parents[2] / "python"),
    }
    result = subprocess.run([launcher], env=env, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1 and "GESSO_PREFIX" in result.stderr

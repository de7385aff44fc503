"""The package of this checkout, on the build's library."""

import sys
from pathlib import Path

import pytest

SOURCE = str(Path(__file__).resolve().parents[2] / "python")
sys.path.insert(0, SOURCE)


@pytest.fixture
def built(bin_dir, sanitised, monkeypatch):
    if sanitised:
        pytest.skip("Python cannot load a sanitised library")
    monkeypatch.setenv("GESSO_PREFIX", str(bin_dir.parent))
    monkeypatch.setenv("PYTHONPATH", SOURCE)

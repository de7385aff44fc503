"""Fixtures that run graphs. `-k cuda0` and `-k vulkan0` select those on a GPU."""

import sys
from pathlib import Path

import pytest
from e2e.conftest import device, need_device, tmp_path  # noqa: F401

sys.path += [
    str(Path(__file__).parent.parent / folder)
    for folder in ("comfy", "control", "e2e", "edit", "families", "lora", "vision")
]

from graph_models import write_kit  # noqa: E402
from graph_session import Session  # noqa: E402


@pytest.fixture(scope="session")
def sd1_models(tmp_path_factory):
    return write_kit(tmp_path_factory.mktemp("graphs"), "sd1") / "models"


@pytest.fixture
def folder(sd1_models, tmp_path):  # noqa: F811
    """A ComfyUI folder with the narrow Stable Diffusion kit, whose folders a test may add to."""
    for path in sd1_models.rglob("*.safetensors"):
        own = tmp_path / "models" / path.relative_to(sd1_models)
        own.parent.mkdir(parents=True, exist_ok=True)
        own.hardlink_to(path)
    return write_kit(tmp_path, "pictures")


@pytest.fixture
def session(bin_dir, folder):
    with Session(bin_dir, folder) as opened:
        yield opened

"""`-k cuda0` and `-k vulkan0` select the tests on a GPU."""

import sys
from pathlib import Path

import pytest
from e2e.conftest import device, need_device  # noqa: F401

sys.path += [
    str(Path(__file__).parent.parent / folder) for folder in ("control", "edit", "families", "lora", "vision")
]

from control_models import write_file, write_model  # noqa: E402
from vision_cases import DETECTED_SIZE, photograph  # noqa: E402
from vision_models import write_all  # noqa: E402


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """The folder of the vision models, a tiny SD 1.5's controls, and photo.png."""
    folder = write_all(tmp_path_factory.mktemp("vision"))
    photograph(DETECTED_SIZE).save(folder / "photo.png")
    for name in ("sd1-net", "sd1-ip", "clip"):
        write_file(folder, name)
    return folder


@pytest.fixture(scope="session")
def sd1(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("sd1"), "sd1")

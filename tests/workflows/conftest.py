"""Fixtures that run a case of workflow_cases.py. `-k cuda0` and `-k vulkan0` select those on a GPU."""

import functools
import sys
from pathlib import Path

import pictures
import pytest
from e2e.conftest import device, need_device, tmp_path  # noqa: F401
from families.conftest import draw  # noqa: F401

sys.path += [
    str(Path(__file__).parent.parent / folder) for folder in ("edit", "families", "lora", "workflows")
]

from workflow_cases import write_whole  # noqa: E402


@pytest.fixture(scope="session")
def path_of(tmp_path_factory):
    """path_of("sdxl") gives the file or folder of a tiny model."""
    return functools.cache(lambda model: write_whole(tmp_path_factory.mktemp("whole"), model))


@pytest.fixture
def launch(run, path_of, tmp_path):  # noqa: F811
    """Runs sd-cli on a Case, on one CPU thread and in f32; later flags win."""

    def launch_case(case, *flags, **options):
        (tmp_path / "picture.png").unlink(missing_ok=True)
        return run(
            "sd-cli", *case.flags(path_of, tmp_path), *pictures.EXACT_JOB, *flags, cwd=tmp_path, **options
        )

    return launch_case

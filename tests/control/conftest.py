"""Fixtures that run a case of control_cases.py. `-k cuda0` and `-k vulkan0` select those on a GPU."""

import functools
import json
import sys
from pathlib import Path

import pictures
import pytest
from e2e.conftest import device, need_device, tmp_path  # noqa: F401

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("control", "edit", "families", "lora")]

from control_models import write_file, write_model  # noqa: E402


@pytest.fixture(scope="session")
def path_of(tmp_path_factory):
    """path_of("sd1-net") gives the file of a tiny control or vision encoder."""
    return functools.cache(functools.partial(write_file, tmp_path_factory.mktemp("controls")))


@pytest.fixture(scope="session")
def flags_of_model(tmp_path_factory):
    return functools.cache(lambda model: write_model(tmp_path_factory.mktemp("steered"), model))


@pytest.fixture
def launch(run, path_of, flags_of_model, tmp_path):  # noqa: F811
    """Runs a Case, on one CPU thread and in f32; later flags win."""

    def launch_case(case, *flags, program=("sd-cli",), **options):
        (tmp_path / "picture.png").unlink(missing_ok=True)
        job = (*flags_of_model(case.model), *case.flags(path_of, tmp_path))
        return run(*program, *job, *pictures.EXACT_JOB, *flags, cwd=tmp_path, **options)

    return launch_case


@pytest.fixture
def draw(launch, tmp_path):  # noqa: F811
    """The pixels of a job that must succeed without a warning, and without allocating while it samples."""

    def draw_case(case, *flags, **options):
        assert "WARN" not in launch(case, *flags, **options).stdout
        assert json.loads((tmp_path / "report.json").read_text())["allocations_while_sampling"] == 0
        return pictures.read(tmp_path / "picture.png")

    return draw_case


@pytest.fixture
def refusal(launch, tmp_path):  # noqa: F811
    """The message of a job that must end before any work."""

    def refuse_case(case, *flags):
        done = launch(case, *flags, status=1)
        assert "generating image" not in done.stdout
        assert not (tmp_path / "picture.png").exists()
        return done.stderr

    return refuse_case

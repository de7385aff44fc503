"""Fixtures that run a case of family_cases.py. `-k cuda0` and `-k vulkan0` select those on a GPU."""

import json
import sys
from pathlib import Path

import pictures
import pytest
from e2e.conftest import device, need_device, report, tmp_path  # noqa: F401

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("edit", "families", "lora")]

from family_cases import CASES, EXPECTED  # noqa: E402
from family_models import write_model  # noqa: E402


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """published("sdxl", "v") gives the flags that load a tiny model, in its makers' layout."""
    written = {}

    def flags(family, variant=""):
        if (family, variant) not in written:
            written[family, variant] = write_model(tmp_path_factory.mktemp("family"), family, variant)
        return written[family, variant]

    return flags


@pytest.fixture
def cases():
    """A module with cases of its own replaces this, and `published`."""
    return CASES


@pytest.fixture
def launch(run, cases, published, tmp_path):  # noqa: F811
    """Runs sd-cli on a case, on one CPU thread and in f32; later flags win. `model` replaces the model's."""

    def launch_case(name, *flags, status=0, model=None, **options):
        case = cases[name]
        model = published(case.family, case.variant) if model is None else model
        (tmp_path / "picture.png").unlink(missing_ok=True)
        return run(
            "sd-cli",
            *model,
            *case.flags(tmp_path),
            *pictures.EXACT_JOB,
            *flags,
            status=status,
            cwd=tmp_path,
            **options,
        )

    return launch_case


@pytest.fixture
def draw(launch, tmp_path):  # noqa: F811
    """The pixels of a job that must succeed without a warning, and without allocating while it samples."""

    def draw_case(name, *flags, **options):
        assert "WARN" not in launch(name, *flags, **options).stdout
        assert json.loads((tmp_path / "report.json").read_text())["allocations_while_sampling"] == 0
        return pictures.read(tmp_path / "picture.png")

    return draw_case


@pytest.fixture
def check(draw, report):  # noqa: F811
    """Runs a job that must give the case's expected picture."""

    def check_case(name, *flags, precision="f32", **options):
        actual = draw(name, "--precision", precision, *flags, **options)
        pictures.assert_close(
            actual, pictures.read(EXPECTED / f"{name}.png"), pictures.path_of(report(), precision)
        )

    return check_case


@pytest.fixture
def fail(launch):
    """The message of a job that must end with status 1 before sampling."""

    def fail_case(name, *flags, **options):
        done = launch(name, *flags, status=1, **options)
        assert "generating image" not in done.stdout
        return done.stderr

    return fail_case

"""The fixtures of tests/e2e, and jobs of edits.py on top of them."""

import pytest
from containers import write_safetensors
from e2e.conftest import device, draw, fail, launch, need_device, report, tmp_path  # noqa: F401
from edits import EDITS
from tiny_models import as_published


@pytest.fixture(scope="session")
def tiny_autoencoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    paths = {
        f: write_safetensors(folder / f"{f}.safetensors", as_published(f, "tiny")) for f in ("klein", "anima")
    }
    return paths | {"krea2": paths["anima"]}


@pytest.fixture
def job(tmp_path, tiny_autoencoders):  # noqa: F811
    """The arguments of `draw` or `fail` for an edit."""

    def arguments(name):
        edit = EDITS[name]
        tiny = ["--taesd", tiny_autoencoders[edit.case.family]] if edit.tiny else []
        return [edit.base, *edit.flags(tmp_path), *tiny]

    return arguments

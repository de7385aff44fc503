"""The fixtures of tests/e2e, and those that draw with adapters."""

import pictures
import pytest
from containers import write_safetensors
from e2e.conftest import device, draw, fail, launch, need_device, report, tmp_path  # noqa: F401
from lora_files import in_f32

PROMPT = "a lovely cat"
SMALL = ("--steps", 1, "-W", 32, "-H", 32, "--cfg-scale", 1)


@pytest.fixture
def job(tmp_path):  # noqa: F811
    """job("anima", (tensors, strength), ...) writes the adapters, and gives the arguments of `launch`.

    An adapter may be a file's name too. `metadata` goes into each header.
    """

    def arguments(family, *adapters, metadata=None):
        prompt = PROMPT
        for i, (adapter, strength) in enumerate(adapters):
            name = adapter if isinstance(adapter, str) else f"adapter{i}"
            if name is not adapter:
                write_safetensors(tmp_path / f"{name}.safetensors", adapter, metadata)
            prompt += f"<lora:{name}:{strength}>"
        return (family, *SMALL, "-p", prompt, "--lora-model-dir", tmp_path)

    return arguments


@pytest.fixture(scope="session")
def plain_pictures():
    return {}


@pytest.fixture
def draw_merged(draw, job, plain_pictures, tmp_path):  # noqa: F811
    """The picture of f32 files with these tensors, which must plainly differ from the family's own."""

    def draw_files(family, **parts):
        files = {
            p: write_safetensors(tmp_path / f"merged-{p}.safetensors", in_f32(t)) for p, t in parts.items()
        }
        picture = draw(*job(family), "--precision", "f32", **files)
        if family not in plain_pictures:
            plain_pictures[family] = draw(*job(family), "--precision", "f32")
        assert pictures.psnr(picture, plain_pictures[family]) < 28
        return picture

    return draw_files

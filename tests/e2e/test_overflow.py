"""Activations beyond f16's 65504 leave the picture right, or end the job with a message."""

import numpy as np
import pytest
from containers import write_safetensors
from outliers import PLACES, plant
from tiny_models import weights

# The largest power of two at which every matrix still fits f16. Activations reach 300,000 and more.
LARGE = 2.0**17
HOPELESS = 2.0**40

SMALL = {"klein": "klein-euler-a", "anima": "anima-odd", "krea2": "krea2-odd"}

every_place = pytest.mark.parametrize(("family", "place"), [(f, p) for f in PLACES for p in PLACES[f]])
every_part = pytest.mark.parametrize("part", ["encoder", "dit", "vae"])


@pytest.fixture
def planted(tmp_path):
    def write(family, place, factor):
        parts = plant(family, place, factor)
        return {part: write_safetensors(tmp_path / f"{part}.safetensors", t) for part, t in parts.items()}

    return write


@pytest.fixture(params=["ref", "cuda0", "vulkan0"])
def in_f16(request, need_device):
    """Flags that compute one part in f16. The reference device is slow, so it gets that part alone."""
    device = need_device(request.param)

    def flags(*parts):
        modules = [{"encoder": "te", "dit": "diffusion", "vae": "vae"}[part] for part in parts]
        placement = ",".join(f"{module}=ref" for module in modules) if device == "ref" else device
        return ["--backend", placement, "--type", "f16"]

    return flags


@every_place
def test_outliers_in_f16(check, report, planted, in_f16, family, place):
    files = planted(family, place, LARGE)
    check(SMALL[family], *in_f16(*files), precision="auto", **files)
    assert report()["overflow_retries"] > 0


def test_f16_needs_no_second_try_without_outliers(check, report, in_f16):
    check("anima-empty", *in_f16("encoder", "dit", "vae"), precision="auto")
    assert report()["overflow_retries"] == 0


@every_place
def test_outliers_by_default(check, planted, device, family, place):
    check(SMALL[family], "--backend", device, precision="auto", **planted(family, place, LARGE))


@every_place
def test_outliers_in_integers(check, planted, family, place):
    flags = ("--backend", "cpu", "--without", "avx512", "--precision", "fast")
    check(SMALL[family], *flags, precision="auto", **planted(family, place, LARGE))


@every_part
def test_hopeless_outliers_fail_with_a_remedy_that_works(check, fail, planted, in_f16, part):
    files = planted("anima", part, HOPELESS)
    assert "--precision f32" in fail("anima-empty", *in_f16(part), early=False, **files)
    check("anima-empty", *in_f16(part), precision="f32", **files)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("part", "name"),
    [
        ("encoder", "model.layers.1.mlp.down_proj.weight"),
        ("dit", "net.llm_adapter.blocks.0.cross_attn.k_proj.weight"),
        ("dit", "net.blocks.1.mlp.layer1.weight"),
        ("vae", "decoder.upsamples.13.residual.2.bias"),
    ],
)
def test_a_weight_that_is_not_finite_gives_no_picture(fail, device, tmp_path, part, name, value):
    tensors = weights("anima", part)
    tensors[name] = tensors[name].copy()
    tensors[name].flat[5] = value
    file = write_safetensors(tmp_path / "broken.safetensors", tensors)
    assert "finite" in fail("anima-odd", "--backend", device, early=False, **{part: file})


@pytest.mark.parametrize("level", [-100, 100], ids=["black", "white"])
def test_a_blank_picture_is_not_a_success(fail, tmp_path, level):
    tensors = weights("anima", "vae") | {"decoder.head.2.bias": np.full(3, level, np.float32)}
    message = fail("anima-empty", early=False, vae=write_safetensors(tmp_path / "vae.safetensors", tensors))
    assert any(word in message for word in ("blank", "black", "white"))

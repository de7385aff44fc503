"""Cropping, resizing and blurring give Pillow's bytes."""

import numpy as np
import PIL
import pytest
from formats_probe import probe
from PIL import Image, ImageFilter

FILTERS = ["NEAREST", "BILINEAR", "BICUBIC", "LANCZOS"]


@pytest.fixture(params=[1, 3])
def noise(request, tmp_path):
    """A picture, and the arguments that give it to the probe."""
    values = np.random.default_rng(1).integers(0, 256, (41, 30, 3), np.uint8)
    Image.fromarray(values).save(tmp_path / "noise.png")
    picture = Image.fromarray(values if request.param == 3 else values.reshape(41, 90))
    return picture, (tmp_path / "noise.png", request.param)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize(
    "size", [(128, 77), (7, 39), (13, 64), (90, 41), (30, 41), (100, 9), (1, 1), (21, 22)]
)
def test_resize(noise, name, size):
    picture, source = noise
    if (
        picture.height - size[1] > max(2 * (picture.width - size[0]), 0)
        and int(PIL.__version__.split(".")[0]) < 13
    ):
        picture = picture.resize((picture.width, size[1]), Image.Resampling[name])  # as Pillow 13 would
    expected = picture.resize(size, Image.Resampling[name])
    assert probe("resize", *source, FILTERS.index(name), *size) == expected.tobytes()


@pytest.mark.parametrize("deviation", [0, 0.3, 1, 4, 7.5, 200])
def test_blur(noise, deviation):
    picture, source = noise
    assert probe("blur", *source, deviation) == picture.filter(ImageFilter.GaussianBlur(deviation)).tobytes()


def test_crop(noise):
    picture, source = noise
    assert probe("crop", *source, 3, 5, 27, 20) == picture.crop((3, 5, 30, 25)).tobytes()

"""The built-in demo model draws what it is asked for, and the classifier that says so can also say no."""

import itertools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageChops, ImageDraw, ImageFilter
from shape_classifier import classify

GESSO = Path(os.environ.get("GESSO_BIN_DIR", Path(__file__).parents[2] / "build" / "bin")).resolve() / "gesso"
PAIRS = list(itertools.product(["red", "green", "blue"], ["triangle", "circle", "square"]))
WORDINGS = ["a {} {} on a white background", "{} {}", "A photo of a {} {}.", "a {} {}"]


def run_demo(prompt: str, seed: int, folder: Path, *flags: str) -> Image.Image:
    output = folder / "demo.png"
    command = [str(GESSO), "run", "demo", "-p", prompt, "-s", str(seed), "-o", str(output), *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    with Image.open(output) as image:
        return image.convert("RGB")


@pytest.mark.parametrize(("colour", "shape"), PAIRS)
def test_demo_draws_the_colour_and_shape(colour: str, shape: str, tmp_path: Path) -> None:
    seed = PAIRS.index((colour, shape))
    reading = classify(run_demo(WORDINGS[seed % len(WORDINGS)].format(colour, shape), seed, tmp_path))
    assert reading[:3] == (colour, shape, "white"), reading


def test_demo_tells_the_background_from_the_shape(tmp_path: Path) -> None:
    reading = classify(run_demo("A blue background with a yellow circle", 42, tmp_path))
    assert reading[:3] == ("yellow", "circle", "blue"), reading


def silhouette(shape: str, x: int, y: int, radius: int) -> Image.Image:
    image = Image.new("L", (128, 128))
    pen = ImageDraw.Draw(image)
    if shape == "triangle":
        pen.regular_polygon((x, y + radius / 3, 4 * radius / 3), 3, fill=255)
    else:
        box = (x - radius, y - radius, x + radius, y + radius)
        (pen.ellipse if shape == "circle" else pen.rectangle)(box, fill=255)
    return image


def overlap(picture: Image.Image, wanted: Image.Image) -> float:
    """Of a dark shape on white: the intersection over the union."""
    drawn, inside = np.array(picture).min(2) < 140, np.array(wanted) > 0
    return float((drawn & inside).sum() / (drawn | inside).sum())


@pytest.mark.parametrize(("colour", "shape"), PAIRS)
def test_demo_puts_the_shape_where_the_outline_is(colour: str, shape: str, tmp_path: Path) -> None:
    """Red follows a white line on black, green a black one on white, and blue the edges that Canny finds."""
    wanted = silhouette(shape, *{"red": (42, 42, 27), "green": (84, 86, 29), "blue": (50, 78, 34)}[colour])
    line = ImageChops.difference(
        *(wanted.filter(f(3)) for f in (ImageFilter.MaxFilter, ImageFilter.MinFilter))
    )
    {"red": line, "green": ImageChops.invert(line), "blue": wanted}[colour].save(tmp_path / "outline.png")
    flags = ["--control-image", str(tmp_path / "outline.png"), *["--canny"] * (colour == "blue")]
    picture = run_demo(f"a {colour} {shape}", PAIRS.index((colour, shape)), tmp_path, *flags)
    assert classify(picture)[:3] == (colour, shape, "white")
    print(f"overlap {overlap(picture, wanted):.3f}")
    assert overlap(picture, wanted) > 0.9


def test_without_its_control_the_demo_draws_elsewhere(tmp_path: Path) -> None:
    wanted, outline = silhouette("circle", 42, 42, 27), tmp_path / "outline.png"
    wanted.filter(ImageFilter.FIND_EDGES).save(outline)
    plain = run_demo("a red circle", 1, tmp_path)
    assert overlap(plain, wanted) < 0.5
    idle = run_demo("a red circle", 1, tmp_path, "--control-image", str(outline), "--control-strength", "0")
    assert idle.tobytes() == plain.tobytes()


def drawing(figure: str, colour: str) -> Image.Image:
    image = Image.new("RGB", (128, 128), "white")
    pen = ImageDraw.Draw(image)
    figures = {
        "triangle": lambda: pen.regular_polygon((56, 72, 44), 3, fill=colour),
        "circle": lambda: pen.ellipse((20, 40, 90, 110), fill=colour),
        "square": lambda: pen.rectangle((50, 20, 110, 80), fill=colour),
        "upside-down triangle": lambda: pen.regular_polygon((64, 56, 44), 3, rotation=180, fill=colour),
        "pentagon": lambda: pen.regular_polygon((64, 64, 44), 5, fill=colour),
        "oval": lambda: pen.ellipse((20, 30, 104, 96), fill=colour),
        "oblong": lambda: pen.rectangle((20, 30, 100, 94), fill=colour),
        "ring": lambda: pen.ellipse((20, 20, 100, 100), outline=colour, width=20),
        "noise": lambda: image.paste(Image.effect_noise(image.size, 80)),
        "nothing": lambda: None,
    }
    figures[figure]()
    return image


@pytest.mark.parametrize(("colour", "shape"), PAIRS)
def test_classifier_names_a_drawing(colour: str, shape: str) -> None:
    assert classify(drawing(shape, colour))[:3] == (colour, shape, "white")


@pytest.mark.parametrize(
    "figure", ["upside-down triangle", "pentagon", "oval", "oblong", "ring", "noise", "nothing"]
)
def test_classifier_rejects_other_figures(figure: str) -> None:
    assert classify(drawing(figure, "red")).shape is None

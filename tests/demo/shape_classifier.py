"""Names the one flat shape in a picture by geometry alone. It shares nothing with the model's training."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor

CSS_COLOURS = {
    "red": "red",
    "green": "green",
    "blue": "blue",
    "yellow": "gold",
    "orange": "darkorange",
    "purple": "darkorchid",
    "pink": "hotpink",
    "cyan": "darkturquoise",
    "grey": "grey",
    "black": "black",
    "white": "white",
}
# A circle and a square of equal area overlap by 0.83.
LEAST_OVERLAP = 0.93
LEAST_AREA = 0.02  # of the picture


class Reading(NamedTuple):
    colour: str | None
    shape: str | None
    ground: str
    overlap: float  # intersection over union with the closest ideal shape


def colour_name(rgb: np.ndarray) -> str:
    return min(
        CSS_COLOURS, key=lambda name: float(np.linalg.norm(rgb - ImageColor.getrgb(CSS_COLOURS[name])))
    )


def ideal_shapes(mask: np.ndarray) -> dict[str, np.ndarray]:
    """An upright equilateral triangle, a circle and a square with the mask's area and centroid."""
    area = mask.sum()
    y, x = (axis - axis[mask].mean() for axis in np.indices(mask.shape))
    inradius = np.sqrt(area / np.sqrt(27))
    return {
        "triangle": np.maximum(y, (np.sqrt(3) * abs(x) - y) / 2) <= inradius,
        "circle": np.hypot(x, y) <= np.sqrt(area / np.pi),
        "square": np.maximum(abs(x), abs(y)) <= np.sqrt(area) / 2,
    }


def classify(image: Image.Image) -> Reading:
    pixels = np.asarray(image.convert("RGB"), dtype=float)
    ground = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    contrast = np.linalg.norm(pixels - ground, axis=2)
    mask = contrast > max(30, np.quantile(contrast, 1 - LEAST_AREA) / 2)
    if mask.mean() < LEAST_AREA:
        return Reading(None, None, colour_name(ground), 0.0)
    overlap, shape = max(
        ((mask & m).sum() / (mask | m).sum(), name) for name, m in ideal_shapes(mask).items()
    )
    colour = colour_name(np.median(pixels[mask], axis=0))
    return Reading(colour, shape if overlap >= LEAST_OVERLAP else None, colour_name(ground), float(overlap))

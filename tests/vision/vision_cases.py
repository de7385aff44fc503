"""What tools/make_vision_expected.py and the tests both work on."""

import json
import math
from pathlib import Path

import numpy as np
from PIL import Image

EXPECTED = Path(__file__).parent / "expected"
PHOTOGRAPH = Path(__file__).parents[1] / "trained" / "data" / "astronaut.png"

# The tiny network sees these with 3 x 3, 3 x 5 and 4 x 3 patches.
DEPTH_SIZES = [(42, 42), (107, 64), (75, 96)]

# The detector sees it at its own size, between grey margins.
DETECTED_SIZE, INPUT_SIZE, CONFIDENCE, MOST = (160, 104), 160, 0.3, 12

# Of the first detection, as (x_offset, y_offset, dilate_erode).
MASK_CHANGES = [(0, 0, 4), (0, 0, 7), (0, 0, -4), (3, -2, -3)]


def photograph(size):
    return Image.open(PHOTOGRAPH).convert("RGB").resize(size, Image.Resampling.BICUBIC)


def expected(name):
    return np.asarray(Image.open(EXPECTED / f"{name}.png"))


def expected_boxes():
    """Ultralytics', the most confident first: left, top, right, bottom, confidence and class."""
    return json.loads((EXPECTED / "boxes.json").read_text())


def box_mask(box, grown=(0, 0)):
    """Each pixel that the box touches, and so many more before and after it."""
    left, top = (max(math.floor(side) - grown[0], 0) for side in box[:2])
    right, bottom = (math.ceil(side) + grown[1] for side in box[2:4])
    mask = np.zeros(DETECTED_SIZE[::-1], np.uint8)
    mask[top:bottom, left:right] = 255
    return mask

"""Pictures of one flat shape on a flat background, drawn on the training device."""

import math

import torch
from torch import Tensor

from tools.demo.models import SIDE


def distances(shape: Tensor, layout: Tensor) -> Tensor:
    """From each pixel to the shape's edge, and negative inside: [n, 1, SIDE, SIDE].

    shape [n] indexes prompts.SHAPES. layout [n, 3], from 0 to 1, sets the size, and the position across
    and down.
    """
    triangle, circle = (shape == 0).view(-1, 1, 1), (shape == 1).view(-1, 1, 1)
    size, across, down = layout.T[..., None, None]
    half_width = SIDE * (0.2 + 0.13 * size) * (0.95 + 0.1 * circle + 0.25 * triangle)
    half_height = torch.where(triangle, half_width * math.sqrt(3) / 2, half_width)
    room = SIDE / 2 - 8  # a margin of 8 pixels stays free
    pixels = torch.arange(SIDE, device=shape.device) - (SIDE - 1) / 2
    x = (pixels - (2 * across - 1) * (room - half_width)).abs()
    y = pixels[:, None] - (2 * down - 1) * (room - half_height)

    # The triangle is equilateral and points up.
    to_triangle = torch.maximum(y - half_height, x * math.sqrt(3) / 2 - (y + half_height) / 2)
    to_circle = torch.hypot(x, y) - half_width
    to_square = torch.maximum(x, y.abs()) - half_width
    return torch.where(triangle, to_triangle, torch.where(circle, to_circle, to_square))[:, None]


def draw(shape: Tensor, colour: Tensor, ground: Tensor, layout: Tensor) -> Tensor:
    """Returns [n, 3, SIDE, SIDE]. colour and ground are [n, 3]."""
    cover = (0.5 - distances(shape, layout) / 1.5).clamp(0, 1)
    return torch.lerp(ground[..., None, None], colour[..., None, None], cover)

"""Pictures of one flat shape on a flat background, drawn on the training device."""

import math

import torch
from torch import Tensor

from tools.demo.models import SIDE


def draw(shape: Tensor, colour: Tensor, ground: Tensor, layout: Tensor) -> Tensor:
    """Returns [n, 3, SIDE, SIDE]. shape [n] indexes prompts.SHAPES; colour and ground are [n, 3].

    layout [n, 3], from 0 to 1, sets the size and the position across and down.
    """
    triangle, circle = (shape == 0).view(-1, 1, 1), (shape == 1).view(-1, 1, 1)
    size, across, down = layout.T[..., None, None]
    half_width = SIDE * (0.2 + 0.13 * size) * (0.95 + 0.1 * circle + 0.25 * triangle)
    half_height = torch.where(triangle, half_width * math.sqrt(3) / 2, half_width)
    room = SIDE / 2 - 8  # a margin of 8 pixels stays free
    pixels = torch.arange(SIDE, device=shape.device) - (SIDE - 1) / 2
    x = (pixels - (2 * across - 1) * (room - half_width)).abs()
    y = pixels[:, None] - (2 * down - 1) * (room - half_height)

    # Signed distances in pixels, negative inside. The triangle is equilateral and points up.
    to_triangle = torch.maximum(y - half_height, x * math.sqrt(3) / 2 - (y + half_height) / 2)
    to_circle = torch.hypot(x, y) - half_width
    to_square = torch.maximum(x, y.abs()) - half_width
    distance = torch.where(triangle, to_triangle, torch.where(circle, to_circle, to_square))
    cover = (0.5 - distance / 1.5).clamp(0, 1)[:, None]
    return torch.lerp(ground[..., None, None], colour[..., None, None], cover)

"""Shifts, mirror images and cut-outs for a whole batch at once, each decided by its view's seed."""

from dataclasses import dataclass

import torch
from torch import Tensor

# The fractional parts of a seed's multiples of these are as good as independent random numbers.
_IRRATIONALS = torch.tensor([2, 3, 5, 7, 11], dtype=torch.float64).sqrt()
_GREY = 120


@dataclass(frozen=True)
class Augmentation:
    mirror: bool = False
    shift: int = 0
    """The most pixels in each direction. What comes into view is a reflection of the edge."""
    cutout: int = 0
    """The side of a square that is painted grey."""

    def __call__(self, pixels: Tensor, seeds: Tensor) -> Tensor:
        """uint8 N x side x side x 3."""
        if self == Augmentation():
            return pixels
        count, side = pixels.shape[:2]
        draws = (seeds[:, None] * _IRRATIONALS).frac().float().to(pixels.device)
        mirrored, shifts, centres = draws[:, :, None].split([1, 2, 2], dim=1)
        line = torch.arange(side, device=pixels.device)

        moved = line + (shifts * (2 * self.shift + 1)).long().clamp(max=2 * self.shift) - self.shift
        rows, columns = (side - 1 - (moved % (2 * side - 2) - (side - 1)).abs()).unbind(1)
        if self.mirror:
            columns = torch.where(mirrored[:, 0] < 0.5, columns, side - 1 - columns)
        places = (rows[:, :, None] * side + columns[:, None, :]).reshape(count, -1, 1)
        pixels = pixels.flatten(1, 2).gather(1, places.expand(-1, -1, 3)).view_as(pixels)

        down, across = ((line + 0.5 - centres * side).abs() < self.cutout / 2).unbind(1)
        return pixels.masked_fill_((down[:, :, None] & across[:, None, :])[..., None], _GREY)

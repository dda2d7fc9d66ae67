"""3 x 3 convolutions of small maps, with a third of the arithmetic.

A convolution is a product of polynomials. So evaluate map and filter at a few points, multiply the
values, and interpolate (Lavin and Gray: Fast algorithms for convolutional neural networks, 2016).
A 7 x 7 map then takes 81 products for each pair of channels, not 441.
"""

import math

import torch
from torch import Tensor, nn

# With more points than these, the interpolation would drown in float32's rounding.
_POINTS = (math.inf, 0, 1, -1, 2, -2, 0.5, -0.5, 0.25)


class Winograd(nn.Conv2d):
    """A padded convolution without bias, for maps of one side.

    Only a CPU in float32 goes this way. A GPU picks its own, and 16 bits are too few for it.
    """

    def __init__(self, inputs: int, outputs: int, side: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)
        tiles = math.ceil(side / (len(_POINTS) - 2))
        tile = math.ceil(side / tiles)
        points = tile + 2
        of_maps = torch.block_diag(*[_powers(points, tile)] * tiles)[:, :side]
        of_filters = _powers(points, 3).flip(1).repeat(tiles, 1)
        back = torch.zeros(tiles * tile + 2, tiles, points, dtype=torch.float64)
        for at in range(tiles):  # Each tile's result reaches one pixel into its neighbours'.
            back[at * tile :][:points, at] = _powers(points, points).inverse()
        self.of_maps = nn.Buffer(of_maps.float(), persistent=False)
        self.of_filters = nn.Buffer(of_filters.float(), persistent=False)
        self.back = nn.Buffer(back[1 : side + 1].flatten(1).float(), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        if not maps.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting():
            return super().forward(maps)
        values = _down_and_across(self.of_maps, maps.permute(2, 3, 0, 1))
        filters = _down_and_across(self.of_filters, self.weight.permute(2, 3, 1, 0))
        return _down_and_across(self.back, values @ filters).permute(2, 3, 0, 1)


def _powers(points: int, degrees: int) -> Tensor:
    """Takes a polynomial's coefficients to its values. At infinity, that is the last one."""
    finite = torch.tensor(_POINTS[1:points], dtype=torch.float64)[:, None] ** torch.arange(degrees)
    return torch.cat([torch.eye(degrees)[-1:], finite])


def _down_and_across(matrix: Tensor, grid: Tensor) -> Tensor:
    """The matrix, applied along each of the first two axes."""
    down = (matrix @ grid.flatten(1)).view(len(matrix), len(grid), -1)
    return (matrix.expand(len(matrix), -1, -1) @ down).view(len(matrix), -1, *grid.shape[2:])

"""3 x 3 convolutions of small maps, with a third of the arithmetic.

A convolution is a product of polynomials. So evaluate map and filter at a few points, multiply the
values, and interpolate (Lavin and Gray: Fast algorithms for convolutional neural networks, 2016).
A 7 x 7 map then takes 81 products for each pair of channels, not 441.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

# With more points than these, the interpolation would drown in float32's rounding.
_POINTS = (math.inf, 0, 1, -1, 2, -2, 0.5, -0.5, 0.25)
_LARGEST_SIDE = 15


class Stage(nn.Module):
    """A convolution that starts as the identity, maybe a pooling, a batch norm and GELU.

    On a CPU in float32 the maps stay in Winograd's layout from stage to stage, since reordering
    them takes as long as the products. A GPU picks its own way, and 16 bits are too few for this.
    """

    def __init__(self, inputs: int, outputs: int, side: int, pools: bool) -> None:
        super().__init__()
        self.convolution = Winograd(inputs, outputs, side)
        nn.init.dirac_(self.convolution.weight[:inputs])
        self.pool = nn.MaxPool2d(2) if pools else nn.Identity()
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        if not maps.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting():
            return gelu(self.norm(self.pool(self.convolution(maps))))
        if maps.shape[-1] > _LARGEST_SIDE:
            pooled = self.pool(self.convolution(maps)).permute(0, 2, 3, 1)
            # Flattening is free, and on the way back it puts the gradient in the maps' layout.
            grid = pooled.flatten(1).view_as(pooled).permute(1, 2, 0, 3).contiguous()
        else:
            grid = self.convolution.on_grid(maps.permute(2, 3, 0, 1))
            pooled = self.pool(grid.flatten(2)[None].permute(0, 3, 1, 2))  # As one deep image.
            grid = pooled.permute(0, 2, 3, 1).squeeze(0).unflatten(2, grid.shape[2:])
        # A batch norm treats all axes but the second alike.
        return gelu(self.norm(grid.permute(0, 3, 1, 2))).permute(3, 1, 0, 2)


class Winograd(nn.Conv2d):
    """A padded convolution without bias, for maps of one side."""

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

    def on_grid(self, grid: Tensor) -> Tensor:
        """`forward` for rows x columns x images x channels, where each step is a matrix product."""
        values = _down_and_across(self.of_maps, grid)
        filters = _down_and_across(self.of_filters, self.weight.permute(2, 3, 1, 0))
        return _down_and_across(self.back, values @ filters)


def _powers(points: int, degrees: int) -> Tensor:
    """Takes a polynomial's coefficients to its values. At infinity, that is the last one."""
    finite = torch.tensor(_POINTS[1:points], dtype=torch.float64)[:, None] ** torch.arange(degrees)
    return torch.cat([torch.eye(degrees)[-1:], finite])


def _down_and_across(matrix: Tensor, grid: Tensor) -> Tensor:
    """The matrix, applied along each of the first two axes."""
    down = (matrix @ grid.flatten(1)).view(len(matrix), len(grid), -1)
    return (matrix.expand(len(matrix), -1, -1) @ down).view(len(matrix), -1, *grid.shape[2:])

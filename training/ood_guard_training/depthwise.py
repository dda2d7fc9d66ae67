"""Depthwise convolutions of small maps, as one matrix product for each channel.

On a CPU, the gradient of a depthwise filter wider than three has no kernel of its own. It is made
by unfolding each channel of each image, which takes a quarter of a ConvNeXt's step.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

# The matrices grow with the square of this.
_MOST_PIXELS = 64


class Depthwise(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        count, channels, rows, columns = maps.shape
        if not (self.training and maps.is_cpu and rows * columns <= _MOST_PIXELS):
            return super().forward(maps)
        taps = _taps(rows, columns, self.kernel_size[0])
        matrices = pad(self.weight.flatten(1), (0, 1)).index_select(1, taps)
        planes = maps.permute(0, 2, 3, 1).reshape(-1, channels).T.contiguous()
        products = planes.view(channels, count, -1) @ matrices.view(channels, rows * columns, -1)
        # Flattening is free, and on the way back it makes the gradient contiguous.
        pixels = products.flatten().view(channels, -1).T.contiguous()
        pixels = pixels if self.bias is None else pixels + self.bias
        return pixels.view(count, rows, columns, channels).permute(0, 3, 1, 2)


def speed_up_depthwise(network: nn.Module) -> None:
    """In place. The weights and their names stay as they are."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _suits(layer):
            layer.__class__ = Depthwise


def _suits(layer: nn.Conv2d) -> bool:
    side = layer.kernel_size[0]
    shape = layer.kernel_size, layer.padding, layer.stride, layer.dilation, layer.padding_mode
    centred = shape == ((side, side), ((side - 1) / 2,) * 2, (1, 1), (1, 1), "zeros")
    return side > 3 and centred and layer.groups == layer.in_channels == layer.out_channels


@cache
def _taps(rows: int, columns: int, side: int) -> Tensor:
    """For each pixel in and each pixel out, the weight between them. One past the last is none."""
    places = torch.cartesian_prod(torch.arange(rows), torch.arange(columns))
    offsets = places[:, None] - places + side // 2
    within = ((offsets >= 0) & (offsets < side)).all(dim=2)
    return torch.where(within, offsets[..., 0] * side + offsets[..., 1], side**2).flatten()

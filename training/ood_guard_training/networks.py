"""The networks that are trained from scratch. Each takes uint8 pixels and gives features."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ood_guard_training.export import Normalise
from ood_guard_training.poem.learner import Network
from ood_guard_training.winograd import Stage

_KEPT_COMPONENTS = 6
_WHITENING_FLOOR = 5e-3
_DENSE_LAYERS = 16


def new_network(name: str, examples: Tensor, width: int, outputs: int) -> Network:
    """`examples` are training images, N x side x side x 3."""
    normalise = Normalise((0.5, 0.5, 0.5), (0.25, 0.25, 0.25), examples.shape[1])
    layers = _BODIES[name](normalise(examples), width)
    return with_head(nn.Sequential(normalise, *layers, nn.Flatten()), examples, outputs)


def with_head(features: nn.Module, examples: Tensor, outputs: int) -> Network:
    """Its logits start at zero."""
    with torch.no_grad():
        head = nn.Linear(features.eval()(examples[:1]).shape[1], outputs)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    return Network(features, head)


class BothWays(nn.Module):
    """The mean of the features of an image and of its mirror image."""

    def __init__(self, features: nn.Module) -> None:
        super().__init__()
        self.features = features

    def forward(self, pixels: Tensor) -> Tensor:
        both: Tensor = self.features(torch.cat([pixels, pixels.flip(2)]))
        return both.view(2, -1, both.shape[1]).mean(dim=0)


def _small(examples: Tensor, width: int) -> list[nn.Module]:
    """Stages of two convolutions. Each halves the side, down to 4, and doubles the width."""
    layers: list[nn.Module] = []
    side, channels, most = examples.shape[-1], 3, 8 * width
    while True:
        for _ in range(2):
            layers += [_convolution(channels, width), nn.BatchNorm2d(width), nn.ReLU()]
            channels = width
        if side < 8:
            return [*layers, nn.MaxPool2d(side)]
        layers.append(nn.MaxPool2d(2))
        side, width = side // 2, min(most, 2 * width)


def _whitened(examples: Tensor, width: int) -> list[nn.Module]:
    """Convolutions of whitened patches, after Jordan: 94% on CIFAR-10 in 3.29 seconds (2024)."""
    side, channels = examples.shape[-1] - 1, 2 * _KEPT_COMPONENTS

    def stage(times: int, pools: bool = False) -> Stage:
        nonlocal side, channels
        pools = pools and side > 1
        new = Stage(channels, times * width, side, pools)
        side, channels = side // 2 if pools else side, times * width
        return new

    return [
        *(soften := _SoftColour(), _whitening(soften(examples)), nn.GELU()),
        *(stage(1, pools=True), stage(1)),
        *(stage(2, pools=True), stage(4), _Residual(stage(4))),
        *(stage(4, pools=True), _Residual(stage(4), stage(4))),
        nn.MaxPool2d(side),
    ]


class _Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        change: Tensor = super().forward(maps)  # type: ignore[no-untyped-call]
        return maps + change


class _SoftColour(nn.Module):
    """Blurs the colour and keeps the brightness.

    JPEG stores colour at half the size, so its fine detail tells of a file's past, not its subject.
    """

    def __init__(self) -> None:
        super().__init__()
        self.luma = nn.Buffer(torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        brightness = (images * self.luma).sum(dim=1, keepdim=True)
        colour = functional.avg_pool2d(images - brightness, 3, 1, 1, count_include_pad=False)
        return brightness + colour


def _whitening(examples: Tensor) -> nn.Conv2d:
    """Fixed filters for the strongest principal components of 2 x 2 patches, in both signs."""
    patches = functional.unfold(examples, 2, stride=3).transpose(1, 2).flatten(0, 1).double()
    variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (directions / (variances + _WHITENING_FLOOR).sqrt()).T[-_KEPT_COMPONENTS:]
    layer = nn.Conv2d(3, 2 * len(filters), 2, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.cat([filters, -filters]).view_as(layer.weight))
    return layer


class _DenseLayer(nn.Module):
    def __init__(self, channels: int, growth: int) -> None:
        super().__init__()
        self.new = nn.Sequential(
            *_preactivated(channels, 4 * growth, 1), *_preactivated(4 * growth, growth, 3)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps, self.new(maps)], dim=1)


def _densenet(examples: Tensor, growth: int) -> list[nn.Module]:
    """DenseNet-BC-100 (Huang, Liu, van der Maaten and Weinberger, CVPR 2017)."""
    channels = 2 * growth
    layers: list[nn.Module] = [_convolution(3, channels)]
    for block in range(3):
        if block:
            layers += [*_preactivated(channels, channels // 2, 1), nn.AvgPool2d(2)]
            channels //= 2
        for _ in range(_DENSE_LAYERS):
            layers.append(_DenseLayer(channels, growth))
            channels += growth
    for module in nn.Sequential(*layers).modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out")
    return [*layers, nn.BatchNorm2d(channels), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]


def _preactivated(inputs: int, outputs: int, side: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(inputs), nn.ReLU(), _convolution(inputs, outputs, side)]


def _convolution(inputs: int, outputs: int, side: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)


_BODIES: dict[str, Callable[[Tensor, int], list[nn.Module]]] = {
    "small": _small,
    "whitened": _whitened,
    "densenet": _densenet,
}

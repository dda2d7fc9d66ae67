"""A distance term for the last layer of a network that was trained whole.

The energy loss stops caring once an image is past its margin, so foreign images that resemble
a class end up among the valid ones. The features still keep them apart.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


class DistanceHead(nn.Module):
    """Logits, all lowered by the Mahalanobis distance to the nearest class mean.

    That changes no class probability. The distance is in multiples of the training images' mean.
    """

    def __init__(self, head: nn.Module, features: Tensor, labels: Tensor, weight: float) -> None:
        super().__init__()
        self.head, self.weight = head, weight
        points = normalize(features).double()
        classes, numbers = labels.unique(return_inverse=True)
        means = torch.stack([points[labels == label].mean(dim=0) for label in classes])
        residuals = points - means[numbers]
        covariance = residuals.T @ residuals / len(points)
        # Half way to a sphere, since the quiet directions are known least well.
        covariance.diagonal().add_(covariance.diagonal().mean().clamp(min=1e-6))
        whitening = torch.linalg.cholesky(covariance).inverse().T
        whitening /= (residuals @ whitening).norm(dim=1).mean().clamp(min=1)
        self.whitening = nn.Buffer(whitening.float())
        self.means = nn.Buffer((means @ whitening).float())

    def forward(self, features: Tensor) -> Tensor:
        offsets = (normalize(features) @ self.whitening)[:, None] - self.means
        distance = offsets.square().sum(dim=2).amin(dim=1, keepdim=True).sqrt()
        logits: Tensor = self.head(features) - self.weight * (distance - 1)
        return logits

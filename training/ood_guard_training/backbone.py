"""A pretrained timm network, from the hub or from the user's checkpoint."""

import copy
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants as hub
from torch import Tensor, nn

from ood_guard.errors import GuardError, one_line
from ood_guard.images import Preprocessing
from ood_guard.paths import exists, expand_home
from ood_guard_training.depthwise import speed_up_depthwise
from ood_guard_training.export import Normalise

_LARGEST_DEFAULT_SIZE = 224
# Behind a slow mirror, timeouts are set to years. The hub's HTTP client overflows at 25 days.
_LONGEST_WAIT = 24 * 86_400


@dataclass(frozen=True)
class Backbone:
    features: _Features
    """uint8 pixels to the input of the last layer."""
    preprocessing: Preprocessing
    classifier: nn.Linear | None
    """The last layer of the user's checkpoint."""
    crops: tuple[float | None, ...]
    """How that may have been validated: timm's crop, torchvision's, or the whole picture."""

    def trainable(self) -> nn.Module:
        """A copy of `features` to fine-tune, without the last layer, which it never runs."""
        features = copy.deepcopy(self.features)
        features.model.reset_classifier(0)
        speed_up_depthwise(features)
        return features.requires_grad_(True)


class _Features(nn.Module):
    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        config = model.pretrained_cfg
        self.normalise = Normalise(config["mean"], config["std"], size)
        self.model = model

    def forward(self, pixels: Tensor) -> Any:
        maps = self.model.forward_features(self.normalise(pixels))
        return self.model.forward_head(maps, pre_logits=True)


def load_backbone(name: str, size: int | None, weights: str | None = None) -> Backbone:
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise GuardError(
            f"timm has no model {name!r}. Choose a --backbone from timm.list_pretrained()."
        ) from error
    assert config is not None
    native = config.input_size[-1]
    size = size or (native if weights else min(native, _LARGEST_DEFAULT_SIZE))
    options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    try:
        timm.create_model(name, **options).eval()(torch.zeros(1, 3, size, size))
    except Exception as error:  # Each architecture complains in its own way.
        raise GuardError(
            f"{name} cannot take {size} px ({one_line(error)}). Try --image-size {native}."
        ) from error
    if weights:
        model = _from_checkpoint(name, Path(expand_home(weights)), config.classifier, options)
    else:
        model = from_hub(name, **options)
    classifier = model.get_classifier()
    return Backbone(
        _Features(model, size).eval().requires_grad_(False),
        Preprocessing(size=size),
        classifier if weights and isinstance(classifier, nn.Linear) else None,
        crops=(min(config.crop_pct, 1), 0.875, None),
    )


def from_hub(name: str, **options: Any) -> Any:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    hub.HF_HUB_DOWNLOAD_TIMEOUT = min(hub.HF_HUB_DOWNLOAD_TIMEOUT, _LONGEST_WAIT)
    try:
        return timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # The hub and its HTTP client share no base class.
        raise GuardError(
            f"Cannot download the backbone {name} ({one_line(error)}). Check the network, "
            "or pass a local copy as --weights, or train from scratch with --recipe tiny."
        ) from error


def _from_checkpoint(name: str, file: Path, last_layer: Any, options: dict[str, Any]) -> Any:
    if not (exists(file) and file.is_file()):
        raise GuardError(f"{file} does not exist. Check the path of --weights.")
    try:
        state = timm.models.load_state_dict(str(file), weights_only=True)
    except Exception as error:  # Unpickling raises almost anything.
        raise GuardError(
            f"Cannot load {file} as weights alone ({one_line(error)}). "
            "Save model.state_dict() with torch.save or as safetensors."
        ) from error
    try:
        last_layer = last_layer if isinstance(last_layer, str) else last_layer[0]
        state = _plain(state, last_layer)
        classes = len(state.get(f"{last_layer}.weight", ()))
        overlay = {"state_dict": state, "num_classes": classes, "custom_load": False}
        return timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=classes, **options
        )
    except Exception as error:
        raise GuardError(
            f"{file} does not fit {name}. Name the checkpoint's own architecture as --backbone."
        ) from error


def _plain(state: dict[str, Any], last_layer: str) -> dict[str, Any]:
    """timm's names, out of a training checkpoint, a wrapper module or a head with dropout."""
    for part in state.values():
        if isinstance(part, dict) and part and all(map(torch.is_tensor, part.values())):
            return _plain(part, last_layer)
    if len({key.partition(".")[0] for key in state}) == 1 and all("." in key for key in state):
        return _plain({key.partition(".")[2]: value for key, value in state.items()}, last_layer)
    numbered = re.compile(rf"^({re.escape(last_layer)})\.\d+\.")
    renamed = {numbered.sub(r"\1.", key): value for key, value in state.items()}
    return renamed if len(renamed) == len(state) else state

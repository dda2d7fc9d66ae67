"""Recipes: small YAML files that say how to train. docs/training.md explains each key."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from ood_guard.errors import GuardError, one_line
from ood_guard.paths import exists, expand_home

_BUILT_IN = resources.files(__package__) / "recipes"

type Share = Annotated[float, Field(gt=0, le=1)]
type Areas = Annotated[tuple[Share, Share], AfterValidator(lambda pair: tuple(sorted(pair)))]
"""The least and the most of an image's area that a crop keeps."""


class Variation(NamedTuple):
    """How far the random views of one kind of image go."""

    areas: tuple[float, float] = 1, 1
    blur: float = 0
    from_pool: bool = False


class _WholeNetwork(BaseModel):
    """The keys that mean nothing to a head on a frozen backbone."""

    network: Literal["small", "whitened", "densenet", "backbone"] = "small"
    optimiser: Literal["adamw", "sgd", "muon"] = "adamw"
    mirror: bool = False
    both_ways: bool = False
    shift: NonNegativeInt = 0
    cutout: NonNegativeInt = 0
    scout_epochs: NonNegativeInt = 3
    mixed_precision: bool = False
    compile: bool = False


class Recipe(_WholeNetwork):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str | None
    weights: str | None = None
    image_size: Annotated[int, Field(ge=8, le=2048)] | None
    precision: Literal["auto", "int8", "float32"]

    views: PositiveInt
    crop: Share
    pool_crop: Areas | None
    blur: NonNegativeFloat
    pool_blur: NonNegativeFloat
    history: Annotated[float, Field(ge=0, le=1)]
    calibration_size: PositiveInt
    pool_size: PositiveInt
    synthetic: Annotated[int, Field(ge=20)]

    miner: Literal["thompson", "greedy", "random"]
    outlier_share: Annotated[float, Field(gt=0, le=8)]
    mined_share: Share
    candidates: Annotated[int, Field(ge=4)]
    queue_epochs: PositiveInt
    queue_size: PositiveInt | None
    posterior_scale: PositiveFloat

    epochs: PositiveInt
    epoch_size: PositiveInt | None
    batch_size: Annotated[int, Field(ge=2)]
    learning_rate: PositiveFloat
    rate_shape: Literal["triangle", "staircase"]
    weight_decay: PositiveFloat
    class_loss: Literal["cross_entropy", "squared"]
    label_smoothing: Annotated[float, Field(ge=0, lt=1)]
    beta: PositiveFloat
    ramp: Annotated[float, Field(ge=0, le=1)]
    margin: PositiveFloat
    outlier_margin: float | None
    width: Annotated[int, Field(ge=4, le=8192)]
    distance_weight: Annotated[float, Field(ge=0)]
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @property
    def frozen(self) -> bool:
        """Whether only a head is trained."""
        return bool(self.backbone) and self.network != "backbone"

    @property
    def valid_variation(self) -> Variation:
        return Variation((self.crop, 1), self.blur)

    @property
    def pool_variation(self) -> Variation:
        return Variation(self.pool_crop or (self.crop / 2, 1), self.pool_blur, from_pool=True)

    @classmethod
    def load(cls, recipe: str, overrides: Mapping[str, object] | None = None) -> Self:
        """A built-in recipe by name, or a file, with the overrides that are not None."""
        given = {key: value for key, value in (overrides or {}).items() if value is not None}
        settings = _settings(recipe)
        try:
            loaded = cls.model_validate(_merged(settings, given))
        except ValidationError as error:
            faults = "; ".join(_explained(fault) for fault in error.errors())
            raise GuardError(f"The recipe {recipe} is not valid: {faults}.") from error
        if loaded.backbone and not settings["backbone"]:
            raise GuardError(f"The recipe {recipe} trains from scratch, and takes no backbone.")
        if not loaded.backbone and (loaded.weights or loaded.precision == "int8"):
            raise GuardError(f"In the recipe {recipe}, INT8 and weights need a backbone.")
        if loaded.precision == "int8" and not loaded.frozen:
            raise GuardError(f"The recipe {recipe} fine-tunes, and INT8 needs a frozen backbone.")
        if loaded.network == "backbone" and loaded.optimiser == "muon":
            raise GuardError(f"The recipe {recipe} fine-tunes, so take adamw or sgd, not muon.")
        if loaded.frozen and (idle := sorted(settings.keys() & _WholeNetwork.model_fields)):
            raise GuardError(
                f"The recipe {recipe} has a frozen backbone, so drop {', '.join(idle)}."
            )
        return loaded


def _settings(recipe: str) -> dict[str, Any]:
    """The keys of a recipe over those of its `base`, by default the one for its kind of network."""
    names = sorted(file.name.removesuffix(".yaml") for file in _BUILT_IN.iterdir())
    file = _BUILT_IN / f"{recipe}.yaml" if recipe in names else Path(expand_home(recipe))
    if not (exists(str(file)) and file.is_file()):
        raise GuardError(f"There is no recipe {recipe}. Give a YAML file or one of {names}.")
    try:
        settings = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        raise GuardError(f"{recipe} is not YAML: {one_line(error)}") from error
    if not isinstance(settings, dict):
        raise GuardError(f'{recipe} is not a recipe. Write YAML lines such as "epochs: 20".')
    if recipe == "accurate":
        return settings
    if recipe in names:
        return _settings(settings.pop("base", "accurate")) | settings
    from_scratch = not settings.get("backbone", True)
    if (base := settings.pop("base", "tiny" if from_scratch else "accurate")) not in names:
        raise GuardError(f"The base of {recipe} must be one of {names}, not {base!r}.")
    inherited = _settings(base)
    if "backbone" in settings and from_scratch != (not inherited["backbone"]):
        raise GuardError(
            f"The settings of {base} do not suit the backbone of {recipe}. Drop `base`."
        )
    if settings.get("network") == "backbone" != inherited.get("network"):
        raise GuardError(
            f"The settings of {base} do not suit fine-tuning. Use `base: cifar-pretrained`."
        )
    return _merged(inherited, settings)


def _merged(base: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Another network does not inherit an image size that was chosen for the first."""
    if changes.get("backbone", base["backbone"]) != base["backbone"] or changes.get("weights"):
        base = base | {"image_size": None}
    return base | dict(changes)


def _explained(fault: Any) -> str:
    if fault["type"] in ("extra_forbidden", "invalid_key"):
        return f"unknown key {fault['loc'][0]!r} (the keys are {', '.join(Recipe.model_fields)})"
    return f"{fault['loc'][0]}: {fault['msg'].lower()}"

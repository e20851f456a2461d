"""Every setting of one continual-learning run, and the recipes that they come from."""

import re
from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from vcodes.continual.methods import method_name
from vcodes.datasets.dataset import ANY_CASE
from vcodes.errors import InputError
from vcodes.recipe import (
    ClipSettings,
    Location,
    Settings,
    read_recipe,
    shipped_recipes,
    validated,
)
from vcodes.wording import parse_bytes

Bytes = Annotated[int, BeforeValidator(parse_bytes), Field(gt=0)]
PathText = Annotated[str, BeforeValidator(lambda v: fspath(v) if isinstance(v, Path) else v)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Epochs = Annotated[int, Field(ge=0, le=100_000)]
_NAME = BeforeValidator(lambda text: re.sub(r"[\s_]+", "-", str(text).strip().lower()))
_DEEPEST = 8  # recipes that extend one another


class Experiment(ClipSettings):
    """`docs/continual.md` explains each setting."""

    dataset: PathText
    root: PathText | None = None
    limit: int | None = Field(default=None, gt=0)
    method: str = "cram"
    name: str | None = None
    seed: Seed = 0

    tasks: int = Field(default=0, ge=0)
    base: int = Field(default=0, ge=0)
    order_seed: Seed = 0
    ordering: Annotated[Literal["class-iid", "class-instance", "iid", "instance"], _NAME] = (
        "class-iid"
    )
    in_time: bool = False
    labels: str | None = None
    shortest_clip: float = Field(default=0, ge=0, le=1)
    evaluate_on: str | None = None
    top: Annotated[Literal[1, 5], BeforeValidator(int)] = 1
    holdout: float = Field(default=0, ge=0, lt=1)
    group: re.Pattern[str] | None = None

    budget: Bytes = 2_000_000_000
    packing: Annotated[Literal["raw", "jpeg"], ANY_CASE] = "jpeg"
    jpeg_quality: int = Field(default=75, ge=1, le=95)
    repack: bool = True

    compressor: PathText = "default"
    compressor_start: Annotated[Literal["last", "afresh"], ANY_CASE] = "last"
    compressor_epochs: Epochs = 1
    compressor_base_epochs: Epochs = 1
    compressor_batch_size: int | None = Field(default=None, gt=0, le=4096)
    compressor_rate: Rate | None = None
    refresh_via: Annotated[Literal["codes", "pixels"], ANY_CASE] = "codes"

    classifier: Annotated[Literal["small", "motion", "s3d", "backbone"], ANY_CASE] = "small"
    backbone: PathText = "resnet18"
    hidden: int = Field(default=0, ge=0, le=16_384)
    epochs: Epochs = 30
    base_epochs: Epochs | None = None
    batch_size: int = Field(default=32, ge=2, le=65_536)
    learning_rate: Rate = 0.005
    weight_decay: float = Field(default=0.05, ge=0, allow_inf_nan=False)
    balance: Annotated[Literal["label", "task", "none"], ANY_CASE] = "label"
    augment: Annotated[Literal["grid", "learned", "none"], ANY_CASE] = "grid"
    mixup: float = Field(default=0, ge=0, allow_inf_nan=False)

    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.holdout and self.evaluate_on:
            raise ValueError("holdout evaluates on a part of train, so leave out evaluate_on")
        if not self.ordering.startswith("class") and not self.tasks:
            raise ValueError(f"the ordering {self.ordering} needs tasks: how many parts to make")
        return self

    @property
    def clips(self) -> ClipSettings:
        return ClipSettings(size=self.size, frames=self.frames, fps=self.fps)

    def epochs_of(self, task: int) -> int:
        is_base = self.base and not task and self.base_epochs is not None
        return (self.base_epochs or 0) if is_base else self.epochs


class _Recipe(Settings):
    description: str = ""
    extends: str | None = None
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)


def load_experiment(recipe: Location | None, given: Mapping[str, Any]) -> Experiment:
    """Settings that are `given` win over the recipe's for that method, and those over the rest."""
    given = {name: value for name, value in given.items() if value is not None}
    common, by_method = ({}, {}) if recipe is None else _read(recipe, _DEEPEST)
    method = method_name((common | given).get("method", "cram"))
    own = by_method.get(method, {})
    options = [layer.get("options", {}) for layer in (common, own, given)]
    values = common | own | given | {"method": method}
    if all(isinstance(layer, dict) for layer in options):
        values["options"] = options[0] | options[1] | options[2]
    if "dataset" not in values:
        raise InputError("name a --dataset, or an --experiment that has one")
    return validated(Experiment, values, "learn" if recipe is None else fspath(recipe))


def _read(recipe: Location, depth: int) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    if not depth:
        raise InputError(f"{fspath(recipe)} extends itself, or more than {_DEEPEST} recipes")
    values = read_recipe("experiments", recipe)
    own = {name: values.pop(name) for name in _Recipe.model_fields if name in values}
    head = validated(_Recipe, own, fspath(recipe))
    common: dict[str, Any] = {}
    by_method: dict[str, dict[str, Any]] = {}
    if parent := head.extends:
        is_shipped = parent.lower() in shipped_recipes("experiments")
        common, by_method = _read(parent if is_shipped else Path(recipe).parent / parent, depth - 1)
    for name, settings in head.methods.items():
        by_method[method_name(name)] = by_method.get(method_name(name), {}) | settings
    return common | values, by_method

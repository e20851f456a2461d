"""Settings that every layer shares, and the TOML recipes that they are read from."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vcodes.errors import InputError

Location = str | PathLike[str]
RecipeKind = Literal["datasets", "compressors", "experiments"]
RECIPE_KINDS: tuple[RecipeKind, ...] = ("datasets", "compressors", "experiments")


class Settings(BaseModel):
    """Parsed once, then frozen. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class ClipSettings(Settings):
    """How videos are cut: `frames` frames at `fps` a second, `size` pixels square."""

    size: int = Field(default=224, ge=8, le=2048)
    frames: int = Field(default=32, ge=1, le=1024)
    fps: float = Field(default=25, gt=0, le=1000)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return (self.frames, self.size, self.size, 3)

    def __str__(self) -> str:
        return f"{self.size} px, {self.frames} frames at {self.fps:g} fps"


S = TypeVar("S", bound=Settings)


def validated(model: type[S], values: Mapping[str, Any], origin: str) -> S:
    """Build `model`, or say which of the values from `origin` are wrong."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = "; ".join(
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}".removeprefix(": ")
            for fault in error.errors()
        )
        raise InputError(f"{origin}: {faults}") from None


def shipped_recipes(kind: RecipeKind) -> list[str]:
    names = (entry.name for entry in files("vcodes.recipes").joinpath(kind).iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def recipe_text(kind: RecipeKind, name: Location) -> str:
    """The text of a shipped recipe, or of the user's own TOML file."""
    name = fspath(name)
    shipped = shipped_recipes(kind)
    if name.lower() in shipped:
        return files("vcodes.recipes").joinpath(kind, f"{name.lower()}.toml").read_text("utf-8")
    if not Path(name).is_file():
        raise InputError(
            f"{name!r} is neither a TOML file nor one of the shipped {kind}: {', '.join(shipped)}"
        )
    return Path(name).read_text("utf-8-sig")


def read_recipe(kind: RecipeKind, name: Location) -> dict[str, Any]:
    try:
        return tomllib.loads(recipe_text(kind, name))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{fspath(name)} is not valid TOML in UTF-8: {error}") from None

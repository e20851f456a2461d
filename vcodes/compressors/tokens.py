"""Stands for a tokenizer that is not installed, so that its tokens can be stored and loaded."""

from typing import NoReturn

from pydantic import Field, PositiveInt
from torch import Tensor

from vcodes.compressors.base import Compressor
from vcodes.errors import InputError
from vcodes.recipe import ClipSettings, Settings


class TokensConfig(Settings):
    tokenizer: str
    code_shape: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    vocabulary: int = Field(ge=2, le=2**31)


class ImportedTokens(Compressor):
    architecture = "tokens"
    Config = TokensConfig
    config: TokensConfig

    def __init__(self, config: TokensConfig, clips: ClipSettings) -> None:
        super().__init__(config, clips)
        self.vocabulary = config.vocabulary

    def code_shape(self, clips: ClipSettings) -> tuple[int, int, int, int]:
        return self.config.code_shape

    def _encode(self, pixels: Tensor) -> NoReturn:
        raise InputError(
            f"these codes are tokens imported from {self.config.tokenizer} without its model, so "
            "vcodes cannot encode, decode or embed them. Import them with --compressor naming the "
            "tokenizer's plug-in, or use the tokens as they are."
        )

    def _decode(self, codes: Tensor) -> NoReturn:
        self._encode(codes)

    def _embed(self, codes: Tensor) -> NoReturn:
        self._encode(codes)

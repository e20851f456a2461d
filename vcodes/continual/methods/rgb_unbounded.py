"""CRAM's upper bound: every frame of every task, raw, whatever the budget."""

from vcodes.continual.pixel_method import PixelMethod


class RgbUnbounded(PixelMethod):
    fixed_settings = {"packing": "raw", "repack": False}  # noqa: RUF012
    unbounded = True

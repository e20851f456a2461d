"""The yardstick of Ω_all: after each task, learn all that has been seen afresh."""

from vcodes.continual.methods.rgb_unbounded import RgbUnbounded


class Offline(RgbUnbounded):
    starts_afresh = True

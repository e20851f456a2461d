"""SplitMix64, whose numbers no library release can change."""

import numpy as np

STEP = np.uint64(0x9E3779B97F4A7C15)


def mix(states: np.ndarray) -> np.ndarray:
    """The output for each uint64 state, in its place. No two states give the same."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        states ^= states >> np.uint64(shift)
        states *= np.uint64(factor)
    states ^= states >> np.uint64(31)
    return states

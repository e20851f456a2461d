"""Random orders that depend on their seed alone, in every NumPy release."""

from hashlib import blake2b

import numpy as np

from vcodes.splitmix import STEP, mix

CHUNK = 2**15  # Keeps the temporaries of `scramble` in the processor's cache.


def digest(*values: object) -> str:
    """A hash of values whose `repr` is stable: numbers, text, and tuples or lists of them."""
    return blake2b(repr(values).encode(), digest_size=8).hexdigest()


def scramble(values: np.ndarray, *seed: object) -> np.ndarray:
    """A random uint64 for each 64-bit integer. No two integers get the same one."""
    keys = values.view(np.uint64) + np.uint64(int(digest(*seed), 16))
    for start in range(0, len(keys), CHUNK):
        chunk = keys[start : start + CHUNK]
        chunk *= STEP
        mix(chunk)
    return keys


def permutation(count: int, *seed: object) -> np.ndarray:
    return permutations(1, count, *seed)[0]


def permutations(rounds: int, count: int, *seed: object) -> np.ndarray:
    """`rounds` independent orders of `range(count)`, one in each row."""
    # Sorting keys that carry their place in the low bits is several times faster than argsort.
    low_bits = np.uint64((1 << count.bit_length()) - 1)
    places = np.arange(rounds * count, dtype=np.uint64)
    keys = scramble(places, *seed).reshape(rounds, count)
    keys &= ~low_bits
    keys |= places[:count]
    keys.sort()
    keys &= low_bits
    return keys.view(np.int64)

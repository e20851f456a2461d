"""Spares the page faults of taking fresh memory for every batch."""

import numpy as np

_LARGEST_REUSED = 31 * 2**20


def reuse_large_blocks() -> None:
    """Once a block this large has been freed, glibc reuses freed blocks up to its size instead of
    giving them back to the system: see M_MMAP_THRESHOLD in mallopt(3)."""
    np.empty(_LARGEST_REUSED, np.uint8)

"""Second chances for reads from a remote folder."""

from collections.abc import Callable
from time import sleep
from typing import TypeVar

from vcodes.errors import DamageError, VcodesError
from vcodes.store.files import Files

PAUSES = (0.1, 0.3, 1.0, 3.0, 10.0)

T = TypeVar("T")


def retried(files: Files, read: Callable[[], T]) -> T:
    """`read()`, tried again if the network fails it or garbles it."""
    if files.is_local:
        return read()
    garbled = 0
    for pause in PAUSES:
        try:
            return read()
        except DamageError:
            garbled += 1
            if garbled > 2:
                raise
        except (FileNotFoundError, PermissionError, VcodesError):
            raise
        except Exception:  # Each fsspec back end has error classes of its own.
            sleep(pause)
    return read()

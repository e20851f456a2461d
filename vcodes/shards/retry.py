"""Second chances for reads from a remote folder."""

from collections.abc import Callable
from http import HTTPStatus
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
    pauses, garbled = list(PAUSES), 0
    while True:
        try:
            return read()
        except DamageError:
            garbled += 1
            if garbled > 2:
                raise
        except (FileNotFoundError, PermissionError, VcodesError):
            raise
        except Exception as error:  # Each fsspec back end has error classes of its own.
            if getattr(error, "status", None) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise PermissionError(f"Cannot read {files.url}: {error}") from error
            if not pauses:
                raise OSError(f"Cannot read {files.url}, after several tries: {error}") from error
            sleep(pauses.pop(0))

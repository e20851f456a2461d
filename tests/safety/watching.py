"""Sees every change to a folder just before it happens, through Python's audit events."""

import os
import sys
import threading
from contextlib import contextmanager

_CHANGES = {"os.link", "os.rename", "os.remove", "os.rmdir", "os.mkdir"}
_watchers = []
_busy = threading.local()
_turn = threading.Lock()  # other threads stop at their next change while a callback looks


def _audit(event, arguments):
    if not _watchers or getattr(_busy, "now", False):
        return
    if event in _CHANGES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        folder, callback = _watchers[-1]
        path = str(arguments[0])
        # `rmtree` names files relative to an open folder.
        if path.startswith(folder) or (event != "open" and not path.startswith(os.sep)):
            _busy.now = True
            try:
                with _turn:
                    callback(event, path)
            finally:
                _busy.now = False


sys.addaudithook(_audit)


@contextmanager
def before_each_change(folder, callback):
    _watchers.append((str(folder.resolve()), callback))
    try:
        yield
    finally:
        _watchers.pop()


@contextmanager
def failing_at(folder, turn, error, lasting=False):
    """Raise `error` in place of change number `turn`; if `lasting`, of every later one too."""
    seen = []

    def count(event, path):
        seen.append(path)
        if len(seen) == turn + 1 or (lasting and len(seen) > turn):
            raise error

    with before_each_change(folder, count):
        yield seen

"""The `vcodes` command. Each command parses, calls one function and prints.

Commands import what they need when they run, so that `--help` and `info` answer at once.
"""

import errno
import gc
import sys

from vcodes.cli import jobs, learning, looking, upkeep  # noqa: F401 (they register their commands)
from vcodes.cli.app import app
from vcodes.errors import VcodesError

_SAFE_TO_RERUN = "What was committed is safe, and the same command goes on from there."
_REMEDIES = {
    errno.ENOSPC: "Make room on that disk; `vcodes gc` frees what only earlier commits use.",
    errno.EDQUOT: "Make room in your quota; `vcodes gc` frees what only earlier commits use.",
    errno.EROFS: "Mount it for writing, or work on a copy.",
}


def _explained(error: OSError) -> str:
    place = error.filename or next(iter(getattr(error, "__notes__", ())), None)
    cause = f"{error.strerror or error}".rstrip(".") + (f" ({place})." if place else ".")
    denied = "Check who may read and write there." if isinstance(error, PermissionError) else None
    return " ".join(filter(None, [cause, _REMEDIES.get(error.errno or 0, denied), _SAFE_TO_RERUN]))


def main() -> None:
    try:
        app()
    except VcodesError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {_explained(error)}")
    except SystemExit as stop:
        if stop.code == 130:
            print(f"Interrupted. {_SAFE_TO_RERUN}", file=sys.stderr)
        raise
    finally:
        gc.freeze()  # spares the interpreter a last walk over torch's objects

"""The `vcodes` command. Each command parses, calls one function and prints.

Commands import what they need when they run, so that `--help` and `info` answer at once.
"""

import gc
import sys

from vcodes.cli import jobs, upkeep  # noqa: F401 (they register their commands)
from vcodes.cli.app import app
from vcodes.errors import VcodesError

_SAFE_TO_RERUN = "What was committed is safe, and the same command goes on from there."


def main() -> None:
    try:
        app()
    except VcodesError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        sys.exit(f"Error: {error.strerror or error}{place}. {_SAFE_TO_RERUN}")
    except SystemExit as stop:
        if stop.code == 130:
            print(f"Interrupted. {_SAFE_TO_RERUN}", file=sys.stderr)
        raise
    finally:
        gc.freeze()  # spares the interpreter a last walk over torch's objects

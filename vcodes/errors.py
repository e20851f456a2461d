"""The errors vcodes raises, grouped by what the caller can do about them."""


class VcodesError(Exception):
    """Base of every error whose message is meant for the user."""


class InputError(VcodesError, ValueError):
    """An argument, recipe or table is wrong. Correct it and run again."""


class DamageError(VcodesError):
    """Stored bytes are missing or differ from what was written. Run `vcodes verify`."""


class ConflictError(VcodesError):
    """Another writer changed the store or the shards. Reopen them, or run again."""


class VideoError(VcodesError):
    """One source cannot be read. `reason` is a short fixed phrase to count failures by."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"


def missing_extra(extra: str, user: str) -> InputError:
    """`user` is what needs it."""
    from importlib.metadata import requires

    needs = (line.partition(";") for line in requires("vcodes") or ())
    packages = " ".join(f'"{name.strip()}"' for name, _, marker in needs if f'"{extra}"' in marker)
    return InputError(
        f'{user} needs the extra {extra}. Run pip install ".[{extra}]" in a clone of vcodes, or '
        f"anywhere: pip install {packages}"
    )

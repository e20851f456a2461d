"""A loader's saved place, and what must be the same for it to mean anything."""

from typing import Any

from pydantic import NonNegativeInt

from vcodes.errors import InputError
from vcodes.recipe import Settings
from vcodes.shards.catalog import Catalog
from vcodes.shards.hashing import digest
from vcodes.shards.sampling import Runs, Sampling


class State(Settings):
    version: str
    version_hash: str
    clips: str
    global_batch: int
    sampling: dict[str, Any]
    run_length: int | None
    epoch: NonNegativeInt
    step: NonNegativeInt


def identity(
    catalog: Catalog, sampling: Sampling, global_batch: int, runs: Runs | None
) -> dict[str, Any]:
    return {
        "version": catalog.version.name,
        "version_hash": catalog.version.hash,
        "clips": digest([(part.index.path, part.clips) for part in catalog.parts]),
        "global_batch": global_batch,
        "sampling": sampling.model_dump(mode="json", exclude={"batch_size"}),
        "run_length": runs.length if runs else None,
    }


def require_same(saved: State, now: dict[str, Any], url: str) -> None:
    def refuse(cause: str, remedy: str) -> InputError:
        return InputError(
            f"This state was saved {cause}. {remedy}, or begin a new epoch with set_epoch."
        )

    if (saved.version, saved.version_hash) != (now["version"], now["version_hash"]):
        cause = f"on codes of {saved.version}, and {url} holds other codes, of {now['version']}"
        raise refuse(cause, "Load the shards that it was saved on")
    if saved.clips != now["clips"]:
        cause = f"on other clips or codes than {url} holds, or on another order of them"
        raise refuse(cause, "Load the shards that it was saved on")
    if saved.global_batch != now["global_batch"]:
        cause = f"with a global batch of {saved.global_batch}, not {now['global_batch']}"
        raise refuse(cause, "Make batch_size × world_size the same")
    for name, value in now["sampling"].items():
        if saved.sampling.get(name) != value:
            cause = f"with {name}={saved.sampling.get(name)!r}, not {value!r}"
            raise refuse(cause, "Give the same settings")
    if saved.run_length != now["run_length"]:
        cause = "with another kind of shuffle: shards larger than the cache shuffle in blocks"
        raise refuse(cause, "Load them from the same place, with the same cache_bytes")

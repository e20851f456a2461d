"""Single files that a commit names together with their checksum."""

from hashlib import sha256
from typing import Annotated

from pydantic import NonNegativeInt, StringConstraints

from vcodes.errors import DamageError
from vcodes.recipe import Settings
from vcodes.store.files import Files, fresh_name

Name = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]

# Everything that gc may free lies at <folder>/<name><suffix>.
SUFFIXES = {
    "segments": "",
    "rows": ".parquet",
    "weights": ".safetensors",
    "index": ".bin",
    "evicted": ".bin",
}


class Blob(Settings):
    name: Name
    size: NonNegativeInt
    sha256: str


def path_of(folder: str, name: str) -> str:
    return f"{folder}/{name}{SUFFIXES[folder]}"


def write_blob(files: Files, folder: str, data: bytes) -> Blob:
    blob = Blob(name=fresh_name(), size=len(data), sha256=sha256(data).hexdigest())
    files.write(path_of(folder, blob.name), data)
    return blob


def read_blob(files: Files, folder: str, blob: Blob) -> bytes:
    return read_checked(files, path_of(folder, blob.name), blob.sha256)


def read_checked(files: Files, path: str, digest: str) -> bytes:
    data = read_present(files, path)
    if sha256(data).hexdigest() != digest:
        raise DamageError(f"{path} does not match its checksum")
    return data


def read_present(
    files: Files, path: str, start: int | None = None, stop: int | None = None
) -> bytes:
    try:
        return files.read(path, start, stop)
    except FileNotFoundError:
        raise DamageError(f"{path} is missing") from None

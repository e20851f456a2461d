"""From a path or URL to its file system."""

from typing import Any

from fsspec import AbstractFileSystem, url_to_fs

from vcodes.errors import InputError, missing_extra

_EXTRAS = {"s3://": "s3", "s3a://": "s3", "http://": "http", "https://": "http"}


def file_system(url: str, **options: Any) -> tuple[AbstractFileSystem, str]:
    """The file system, and the path on it."""
    try:
        return url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        extra = next((extra for start, extra in _EXTRAS.items() if start in url), None)
        if extra and isinstance(error, ImportError):
            raise missing_extra(extra, url) from None
        raise InputError(f"cannot open {url}: {error}") from None

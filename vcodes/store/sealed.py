"""JSON files that carry their own checksum."""

from hashlib import sha256

from vcodes.errors import DamageError

_FRAME = b'{"sha256":"%s","body":%s}\n'
_DIGEST = slice(11, 75)
_BODY = slice(84, -2)
DIGEST_END = _DIGEST.stop


def seal(body: bytes) -> bytes:
    return _FRAME % (sha256(body).hexdigest().encode(), body)


def unseal(data: bytes, name: str) -> bytes:
    body = data[_BODY]
    if seal(body) != data:
        raise DamageError(f"{name} is damaged: it does not match its checksum")
    return body


def digest_of(data: bytes) -> str:
    """The checksum that a sealed file, or its first `DIGEST_END` bytes, claims."""
    return data[_DIGEST].decode("latin-1")

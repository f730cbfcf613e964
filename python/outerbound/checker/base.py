"""The two ways to fail, and the reading of files."""

import gzip
import zlib
from pathlib import Path


class BadInput(ValueError):
    """A model or property that cannot be read or is not covered, or a file that is no proof."""


class Invalid(Exception):
    """The proof does not show what it must."""


def expect(condition: object, objection: str) -> None:
    if not condition:
        raise Invalid(objection)


def content_of(path: Path, limit: int) -> bytes:
    """A file's content, unpacked if it is gzipped."""
    with path.open("rb") as file:
        unpacked = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
        try:
            content = unpacked.read(limit + 1)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise BadInput(f"{path} is damaged: {error}") from None
    if len(content) > limit:
        raise BadInput(f"{path} is past the limit of {limit // 2**20:,} MiB")
    return content

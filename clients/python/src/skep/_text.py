"""Text files as editors save them, and text as bytes."""

import codecs
import os
from pathlib import Path


def as_bytes(data: str | bytes) -> bytes:
    if isinstance(data, str):
        return data.encode()
    try:
        return data if isinstance(data, bytes) else bytes(memoryview(data))
    except TypeError:
        raise TypeError(f"expected str or bytes, not {type(data).__name__}") from None


def read_text(path: str | os.PathLike[str], errors: str = "strict") -> str:
    """Reads UTF-8, with or without a byte order mark, or UTF-16 with one."""
    data = Path(path).read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig", errors)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 at byte {error.start}: save it as UTF-8") from None

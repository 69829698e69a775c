"""What a call can raise, apart from the built-in errors for files and wrong arguments."""

from collections.abc import Mapping
from errno import EACCES, EISDIR, ENOENT, ENOTDIR
from typing import Any


class SkepError(Exception):
    """The base of this package's errors."""


class Refused(SkepError):
    """The server said no. `code` is the stable name of the cause, such as `not_found`."""

    def __init__(self, message: str, code: str = "unknown") -> None:
        super().__init__(message)
        self.code = code


class Unreachable(SkepError, ConnectionError):
    """No connection could be made, so the server has done nothing."""


class ConnectionLost(SkepError, ConnectionError):
    """The connection ended before the answer. The server may have carried out the call."""


class NoSuchFile(Refused, FileNotFoundError):
    """A path in a sandbox does not exist."""

    errno = ENOENT


class PermissionDenied(Refused, PermissionError):
    """A path in a sandbox is closed to that user."""

    errno = EACCES


class IsADirectory(Refused, IsADirectoryError):
    """A path in a sandbox is a folder, and a file was meant."""

    errno = EISDIR


class NotADirectory(Refused, NotADirectoryError):
    """A path in a sandbox is a file, and a folder was meant."""

    errno = ENOTDIR


FILE_ERRORS = {
    "no_such_file": NoSuchFile,
    "permission_denied": PermissionDenied,
    "is_a_directory": IsADirectory,
    "not_a_directory": NotADirectory,
}


def refusal(fault: Mapping[str, Any]) -> Refused:
    """The exception for one of the API's error objects."""
    code = (fault.get("data") or {}).get("code", "unknown")
    return FILE_ERRORS.get(code, Refused)(fault["message"], code)


def may_pass(error: SkepError) -> bool:
    """Whether the same call may succeed later."""
    if isinstance(error, Refused):
        return error.code in ("unavailable", "queue_full")
    return isinstance(error, ConnectionError)

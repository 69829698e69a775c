"""Packs a folder, by the rules of `skep run --dir` or whole."""

import logging
import os
import re
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from pathspec import GitIgnoreSpec

from ._extract import is_folder
from ._text import read_text

log = logging.getLogger(__name__)

SECRET_NAMES = """
    .env .env.* *.env .envrc !.env.example !.env.sample !.env.template !.env.dist
    *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore id_rsa* id_dsa* id_ecdsa* id_ed25519* !id_*.pub
    .ssh/ .gnupg/ .aws/ .kube/ .netrc .npmrc .pypirc .pgpass .git-credentials
"""
SECRETS = GitIgnoreSpec.from_lines(SECRET_NAMES.split())


def pack(folder: Path, archive: IO[bytes], include: list[str] | None = None) -> None:
    """Writes a whole folder or, given a list to `include`, what a project may show of itself."""
    paths = _walk(folder) if include is None else _Project(folder, include).walk(folder)
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path in paths:
            if path.is_symlink() or path.is_file() or path.is_dir():
                tar.add(path, path.relative_to(folder).as_posix(), recursive=False, filter=_disown)
            else:
                log.warning("left out %s, which is no file, folder or link", path)


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        yield path
        if is_folder(path):
            yield from _walk(path)


def _disown(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


class _Project:
    """Which paths of a project go into a workspace: not the ignored ones, and no credentials."""

    def __init__(self, root: Path, include: list[str]) -> None:
        self._root = root
        self._include = GitIgnoreSpec.from_lines(re.sub(r"^\./", "/", line) for line in include)
        self._tracked = _tracked(root)
        self._rules: dict[Path, GitIgnoreSpec] = {}

    def walk(self, folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if self._included(path) or self._shown(path):
                yield path
                if is_folder(path):
                    yield from self.walk(path)
            elif self._include and is_folder(path):
                yield from filter(self._included, _walk(path))

    def _included(self, path: Path) -> bool:
        return self._include.match_file(_spelled(path, self._root))

    def _shown(self, path: Path) -> bool:
        name = path.relative_to(self._root)
        if self._ignored(path, ".skepignore"):
            return False
        if name.parts[0] == ".git":
            return True
        if name.as_posix() not in self._tracked and self._ignored(path, ".gitignore"):
            return False
        if SECRETS.match_file(_spelled(path, self._root).lower()) or _is_private_pem(path):
            log.warning("left out %s, which may hold a secret: `include` sends it", path)
            return False
        return True

    def _ignored(self, path: Path, file_name: str) -> bool:
        """The nearest file with a rule for `path` decides."""
        folders = path.parents[: len(path.relative_to(self._root).parts)]
        files = [(folder, folder / file_name) for folder in folders]
        if file_name == ".gitignore":
            files.append((self._root, self._root / ".git/info/exclude"))
        for folder, file in files:
            if file not in self._rules:
                text = read_text(file, "replace") if file.is_file() else ""
                self._rules[file] = GitIgnoreSpec.from_lines(text.splitlines())
            verdict = self._rules[file].check_file(_spelled(path, folder)).include
            if verdict is not None:
                return verdict
        return False


def _spelled(path: Path, folder: Path) -> str:
    """A path as the patterns of an ignore file in `folder` see it."""
    return path.relative_to(folder).as_posix() + ("/" if is_folder(path) else "")


def _tracked(root: Path) -> set[str]:
    """The files of the folder's own repository, and the folders above them."""
    if not (root / ".git").exists():
        return set()
    listing = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
    try:
        names = subprocess.run(listing, cwd=root, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("git cannot list %s, so even tracked files can be ignored: %s", root, error)
        return set()
    files = [PurePosixPath(os.fsdecode(name)) for name in names.split(b"\0")]
    return {str(path) for file in files for path in (file, *file.parents)}


def _is_private_pem(path: Path) -> bool:
    if path.suffix.lower() != ".pem" or path.is_symlink() or not path.is_file():
        return False
    text = path.read_bytes()
    return b"-----BEGIN" not in text or b"PRIVATE" in text

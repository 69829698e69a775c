"""Root images for the evaluation frameworks, made by the `skep` command on this machine."""

import asyncio
import json
import os
from asyncio.subprocess import DEVNULL, PIPE
from typing import NamedTuple

from .errors import SkepError

LOG_TAIL = 4000


class Image(NamedTuple):
    digest: str
    workdir: str | None


async def make_image(*arguments: str) -> Image:
    """Runs `skep image` with these arguments, and returns the image that it describes."""
    skep = os.environ.get("SKEP_BIN", "skep")
    try:
        command = await asyncio.create_subprocess_exec(
            skep, "image", *arguments, "--json", stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
    except FileNotFoundError:
        raise SkepError(
            f"images need the `{skep}` command: add it to PATH, or set SKEP_BIN"
        ) from None
    try:
        result, progress = await command.communicate()
    finally:
        if command.returncode is None:
            command.terminate()
            await command.wait()
    if command.returncode:
        log = progress[-LOG_TAIL:].decode(errors="replace")
        raise SkepError(f"`skep image {' '.join(arguments)}` failed:\n{log}")
    image = json.loads(result)
    return Image(image["digest"], image["workdir"])

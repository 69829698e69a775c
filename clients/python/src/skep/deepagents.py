"""A Deep Agents backend. Its file tools need `python3` in the image."""

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ._loop import block_on
from .blocking import Sandbox
from .errors import Refused
from .langchain import current_thread
from .sandbox import AsyncSandbox
from .threads import COMMAND_SECONDS, MODELS_MISTAKES, Threads

MAX_OUTPUT = 2 << 20
FILE_ERRORS = {
    "no_such_file": "file_not_found",
    "permission_denied": "permission_denied",
    "is_a_directory": "is_directory",
    "not_a_directory": "invalid_path",
    "invalid": "invalid_path",
}


class SkepBackend(BaseSandbox):
    """Works in one sandbox or, given `Threads`, in that of each run's `thread_id`."""

    def __init__(self, source: Sandbox | AsyncSandbox | Threads) -> None:
        self._source = source.aio if isinstance(source, Sandbox) else source

    async def _sandbox(self) -> AsyncSandbox:
        if isinstance(self._source, Threads):
            return await self._source.asandbox(current_thread())
        return self._source

    @property
    def id(self) -> str:
        return block_on(self._sandbox()).id

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        sandbox = await self._sandbox()
        # To Deep Agents, 0 means no time-out.
        timeout = COMMAND_SECONDS if timeout is None else timeout or None
        try:
            result = await sandbox.exec(command, timeout=timeout, max_output=MAX_OUTPUT)
        except Refused as error:
            if error.code not in MODELS_MISTAKES:
                raise
            return ExecuteResponse(f"[not run: {error}]", exit_code=1)
        note = "\n[timed out]" if result.timed_out else ""
        return ExecuteResponse(result.output + note, result.exit_code, result.truncated)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return block_on(self.aexecute(command, timeout=timeout))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        sandbox = Sandbox(block_on(self._sandbox()))

        def upload(path: str, content: bytes) -> FileUploadResponse:
            try:
                sandbox.write(_absolute(path), content)
            except Refused as error:
                return FileUploadResponse(path, _cause(error))
            return FileUploadResponse(path)

        return [upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        sandbox = Sandbox(block_on(self._sandbox()))

        def download(path: str) -> FileDownloadResponse:
            try:
                return FileDownloadResponse(path, sandbox.read(_absolute(path), strict=True))
            except Refused as error:
                return FileDownloadResponse(path, error=_cause(error))

        return [download(path) for path in paths]


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise Refused(f"{path} is not absolute", "invalid")
    return path


def _cause(error: Refused) -> str:
    return FILE_ERRORS.get(error.code, str(error))

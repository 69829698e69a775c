"""A Skep of a check's own, in a temporary folder and with a cleared environment."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

SKEP = str(Path(os.environ["SKEP_BIN"]).resolve())
INHERITED = {"PATH", "HOME", "XDG_CACHE_HOME", "SKEP_CACHE"}


def call(tool, **args):
    """A step of the scripted model."""
    return {"tool": tool, "args": args}


class Installation:
    def __init__(self, folder):
        self.folder = folder
        self.env = {name: os.environ[name] for name in os.environ.keys() & INHERITED}
        self.env |= {"SKEP_HOME": str(folder / "home"), "SKEP_CONFIG": str(folder / "skep.toml"), "SKEP_POOL": "0"}

    def configure(self, script, settings=""):
        (self.folder / "script.json").write_text(json.dumps(script))
        (self.folder / "skep.toml").write_text(f"model = 'script:script.json'\n{settings}")

    def run(self, *args):
        return subprocess.check_output([SKEP, *args], cwd=self.folder, env=self.env, text=True)

    @contextlib.contextmanager
    def serve(self):
        """Gives the server's HOST:PORT."""
        command = [SKEP, "serve", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, env=self.env, stderr=subprocess.PIPE, text=True) as server:
            try:
                yield next(line for line in server.stderr if "listening on" in line).split("://")[1].strip()
            finally:
                server.terminate()
                server.communicate()


@contextlib.contextmanager
def installation():
    with tempfile.TemporaryDirectory() as folder:
        yield Installation(Path(folder))

import io
import os
import subprocess
import tarfile
import urllib.request

import pytest
from harness import TOKEN

from skep._extract import extract
from skep._pack import pack

PROJECT = {
    ".gitignore": "\ufeffbuild/\r\n*.log\r\n",
    ".skepignore": "private/\n".encode("utf-16"),
    "src/.gitignore": "!kept.log\n/local\n",
    **dict.fromkeys(["src/kept.log", "src/other.log", "src/local", "src/deep/local"], ""),
    **dict.fromkeys(["build/tracked", "build/asked", "build/other", "private/plan", "é"], ""),
    **dict.fromkeys([".env", ".env.example", "Site.KEY", ".ssh/config", "id_rsa.pub"], ""),
    "cert.pem": "-----BEGIN CERTIFICATE-----",
    "key.pem": "-----BEGIN PRIVATE KEY-----",
}


def files(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {os.path.normpath(member.name) for member in tar if not member.isdir()}


def test_a_folder_goes_in_by_the_rules_of_the_command_line(server, client, tmp_path, caplog):
    for name, content in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (tmp_path / "link").symlink_to("src")
    os.mkfifo(tmp_path / "pipe")
    subprocess.run("git init -q; git add -f build/tracked", shell=True, cwd=tmp_path, check=True)

    run = [os.environ["SKEP_BIN"], "run", "Go", "--detach", "--server", server.address]
    run += ["--dir", ".", "--include", "./build/asked"]
    task = subprocess.check_output(run, cwd=tmp_path, env=server.env, text=True).strip()
    client.task(task).cancel()
    url = f"http://{server.address}/v1/tasks/{task}/input"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {TOKEN}"})
    expected = files(urllib.request.urlopen(request).read())

    pack(tmp_path, archive := io.BytesIO(), ["./build/asked"])
    assert files(archive.getvalue()) == expected
    assert {"build/tracked", "build/asked", "cert.pem"} <= expected and ".env" not in expected
    assert ".env, which may hold a secret" in caplog.text

    box = client.sandbox(dir=tmp_path, include="*.log")
    request.full_url = url.replace(task, box.id)
    sent = files(urllib.request.urlopen(request).read())
    box.destroy()
    assert "src/other.log" in sent and ".env" not in sent


@pytest.mark.parametrize(
    "name, kind, link",
    [
        ("../escaped", tarfile.REGTYPE, ""),
        ("{outside}/escaped", tarfile.REGTYPE, ""),
        ("a/.GIT/hooks/pre-commit", tarfile.REGTYPE, ""),
        ("link", tarfile.SYMTYPE, "{outside}"),
        ("a/link", tarfile.SYMTYPE, "../../mine"),
        ("link", tarfile.LNKTYPE, "../mine"),
        ("pipe", tarfile.FIFOTYPE, ""),
    ],
)
def test_an_archive_cannot_reach_outside_its_target(tmp_path, name, kind, link):
    (tmp_path / "mine").write_text("mine")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/old").symlink_to(tmp_path)
    member = tarfile.TarInfo(name.format(outside=tmp_path))
    member.type, member.linkname = kind, link.format(outside=tmp_path)
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(member)
        tar.addfile(tarfile.TarInfo("old/mine"))
    archive.seek(0)

    assert extract(archive, tmp_path / "out") == [member.name]
    assert sorted(os.listdir(tmp_path)) == ["mine", "out"]
    assert os.listdir(tmp_path / "out") == ["old"]
    assert (tmp_path / "mine").read_text() == "mine"


def test_settings_that_a_guest_wrote_come_with_a_warning(tmp_path, caplog):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("./skep.toml"))
    archive.seek(0)
    assert extract(archive, tmp_path) == []
    assert "wrote skep.toml" in caplog.text

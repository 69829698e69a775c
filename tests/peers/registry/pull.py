"""Only the model is scripted. The registry is on loopback, and wants a password."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from installation import SKEP, call, installation

LOGIN = "ann:s3cret"
HTPASSWD = "ann:$2y$04$iNswApsRcAJaIT1pEu0JYePQl.2/JRHbucVX9xsrvv9VGU/WfBgZi"
PROBE = "echo $(id -u) $PWD $GREETING $(ls /data) $(stat -c %h /data/kept) $(cat /data/link)"


def tool(skep, *words):
    subprocess.run(words, cwd=skep.folder, env=skep.env, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def registry(skep):
    """Gives its HOST:PORT."""
    (skep.folder / "htpasswd").write_text(HTPASSWD)
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(skep.folder / "registry")}},
        "http": {"addr": "127.0.0.1:0"},
        "log": {"accesslog": {"disabled": True}},
        "auth": {"htpasswd": {"realm": "check", "path": "htpasswd"}},
    }
    (skep.folder / "registry.yml").write_text(json.dumps(settings))
    log = skep.folder / "registry.log"
    with open(log, "w") as output:
        server = subprocess.Popen(["docker-registry", "serve", "registry.yml"], cwd=skep.folder, env=skep.env, stderr=output)
    try:
        while not (found := re.search(r"listening on ([\d.:]+)", log.read_text())):
            with contextlib.suppress(subprocess.TimeoutExpired):
                raise SystemExit(f"The registry exited with {server.wait(0.1)}:\n{log.read_text()}")
        yield found[1]
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def layer(skep):
    """Gives the image's files. What is changed in them becomes a layer."""
    tool(skep, "umoci", "unpack", "--rootless", "--image", "layout:1", "bundle")
    yield skep.folder / "bundle/rootfs"
    tool(skep, "umoci", "repack", "--image", "layout:1", "bundle")
    shutil.rmtree(skep.folder / "bundle")


def add_busybox(root):
    program = shutil.which("busybox")
    libraries = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    for source, path in [(program, "/bin/busybox"), *((it, it) for it in re.findall(r"/\S+", libraries))]:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / path[1:])
    for applet in ("sh", "id", "ls", "stat", "cat"):
        (root / "bin" / applet).symlink_to("busybox")


def make_image(skep):
    tool(skep, "umoci", "init", "--layout", "layout")
    tool(skep, "umoci", "new", "--image", "layout:1")
    with layer(skep) as root:
        add_busybox(root)
        (root / "data").mkdir()
        (root / "data/gone").touch()
    with layer(skep) as root:
        (root / "data/gone").unlink()
        (root / "data/kept").write_text("kept")
        os.link(root / "data/kept", root / "data/twin")
        (root / "data/link").symlink_to("kept")
    settings = ["--config.env=GREETING=hello", "--config.user=1234", "--config.workingdir=/data"]
    tool(skep, "umoci", "config", "--image", "layout:1", *settings)


def copy(skep, target, *options):
    tool(skep, "skopeo", "--insecure-policy", "copy", "--quiet", *options, "oci:layout:1", target)


def own_cache(skep):
    """A copy of the cache, so that the check leaves no image behind."""
    usual = Path(skep.env.get("XDG_CACHE_HOME", Path.home() / ".cache"), "skep")
    shared, own = Path(skep.env.get("SKEP_CACHE", usual)), skep.folder / "cache"
    own.mkdir()
    # Unlike shutil, cp keeps the holes of the empty disks.
    parts = [part for part in shared.resolve().iterdir() if part.name not in ("snapshots", "builds")]
    tool(skep, "cp", "-a", "--reflink=auto", "-t", own, *parts)
    skep.env |= {"SKEP_CACHE": str(own), "SKEP_SNAPSHOTS": "off"}


def main():
    os.umask(0o022)
    with installation() as skep, registry(skep) as host:
        own_cache(skep)
        skep.env |= {"HOME": str(skep.folder), "REGISTRY_AUTH_FILE": str(skep.folder / "auth.json")}
        skep.configure({"steps": [call("execute", command=PROBE), {"text": "Done"}]})
        make_image(skep)
        name = f"{host}/team/app"
        kinds = {"oci": ["--format=oci"], "docker": ["--format=v2s2"]}
        for tag, options in kinds.items():
            copy(skep, f"docker://{name}:{tag}", "--dest-tls-verify=false", f"--dest-creds={LOGIN}", *options)
        copy(skep, "docker-archive:saved.tar:app:saved")
        copy(skep, "oci-archive:zstd.tar:1", "--dest-compress-format=zstd")

        pull = [SKEP, "image", "pull", f"{name}:oci"]
        refused = subprocess.run(pull, env=skep.env, capture_output=True, text=True, check=False)
        assert refused.returncode == 1 and "401" in refused.stderr, refused
        user, password = LOGIN.split(":")
        tool(skep, "skopeo", "login", "--tls-verify=false", "-u", user, "-p", password, host)

        digests = {skep.run("image", "pull", f"{name}:{tag}") for tag in kinds}
        digests |= {skep.run("image", "import", path) for path in ("saved.tar", "zstd.tar", "layout")}
        assert len(digests) == 1, digests

        events = [json.loads(line) for line in skep.run("run", "--json", "--image", f"{name}:oci", "Look").splitlines()]
        (result,) = (event["result"] for event in events if event["type"] == "tool.finished")
        assert "1234 /data hello kept link twin 2 kept\n" in str(result), result
        print(f"registry: two pulls and three imports gave {digests.pop().strip()}, which ran a task")


main()

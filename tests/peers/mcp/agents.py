"""Skep's agent calls servers made with the official SDK: one in the VM, and four behind the proxy.

Usage: agents.py PACKAGES, a folder that holds the SDK for the guest's Python.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import server
import uvicorn
from installation import SKEP, call, installation
from mcp.server.transport_security import TransportSecuritySettings

TOKEN = "peer-token-83c5d1f0"
REQUEST = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mcp.test -out cert.pem -keyout key.pem"
EXTENSIONS = "-addext subjectAltName=DNS:mcp.test -addext basicConstraints=critical,CA:FALSE"


def listen(keys, handshake=True, **options):
    """Serves on loopback, and gives the guest's HOST:PORT for it. Without `keys` there is no TLS."""
    listener, tls = socket.create_server(("127.0.0.1", 0)), {}
    host = f"mcp.test:{listener.getsockname()[1]}"
    if keys:
        options["transport_security"] = TransportSecuritySettings(allowed_hosts=[host])
        tls = {"ssl_certfile": keys / "cert.pem", "ssl_keyfile": keys / "key.pem"}
    config = uvicorn.Config(server.make(handshake).streamable_http_app(**options), log_level="error", **tls)
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    return host


def check(skep):
    folder = skep.folder
    shutil.copytree(sys.argv[1], folder / "in")
    shutil.copy(Path(__file__).with_name("server.py"), folder / "in")
    subprocess.run(f"{REQUEST} {EXTENSIONS}".split(), cwd=folder, check=True, capture_output=True)
    hosts = {
        "streamed": listen(folder),
        "plain": listen(folder, json_response=True, stateless_http=True),
        "new": listen(folder, handshake=False),
    }
    local = listen(None)
    settings = f"allow = {[hosts['streamed'], hosts['plain'], local]}\napprove = true\nsecret = ['TOKEN@mcp.test']\n"
    settings += "resolve = ['mcp.test=127.0.0.1']\nmcp.inside = { command = 'python3 server.py', required = true, start_timeout = '10m' }\n"
    settings += f"mcp.local = {{ url = 'http://{local}/mcp', headers.Host = 'localhost:3000', required = true }}\n"
    for name, host in hosts.items():
        settings += f"[mcp.{name}]\nurl = 'https://{host}/mcp'\nheaders.Authorization = 'Bearer $TOKEN'\nrequired = true\n"

    masked, here = f"Bearer {'*' * len(TOKEN)}", os.uname().nodename
    descriptions = {
        "inside": "skep 2025-11-25 None",
        "local": f"{here} 2025-11-25 None",
        "streamed": f"{here} 2025-11-25 {masked}",
        "plain": f"{here} 2025-11-25 {masked}",
        "new": f"{here} 2026-07-28 {masked}",
    }
    steps, expected = [], []
    for name, description in descriptions.items():
        steps += [call(f"mcp__{name}__add", a=40, b=2), call(f"mcp__{name}__add"), call(f"mcp__{name}__describe")]
        expected += [("42", False), ("Field required", True), (description, False)]
    skep.configure({"steps": [*steps, {"text": "Done"}]}, settings)
    skep.env |= {"TOKEN": TOKEN, "SSL_CERT_FILE": "cert.pem"}

    events, command = [], [SKEP, "run", "--json", "--deltas", "--dir", "in", "Call them"]
    with subprocess.Popen(command, cwd=folder, env=skep.env, stdout=subprocess.PIPE) as run:
        for event in map(json.loads, run.stdout):
            events.append(event)
            if event["type"] == "approval.requested":
                skep.run("approve", event["task"], str(event["approval"]))
    assert run.returncode == 0, events[-1]

    def of(kind):
        return [event for event in events if event["type"] == kind]

    for event, (text, is_error) in zip(of("tool.finished"), expected, strict=True):
        assert text in event["result"] and event["is_error"] == is_error, event
    assert [f"{it['host']}:{it['port']}" for it in of("approval.requested")] == [hosts["new"]]
    assert "adding\n" in [event["text"] for event in of("tool.delta")]
    assert TOKEN not in json.dumps(events)
    print("Skep's agent calls the SDK's servers: on stdio in the VM, over HTTP, and over HTTPS with a secret and an approval")


with installation() as skep:
    check(skep)

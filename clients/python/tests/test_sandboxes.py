import asyncio
import io
import os
import random
import socket
import subprocess
import sys
from pathlib import PurePosixPath

import pytest
from harness import gone, until

import skep
from skep import threads


@pytest.fixture(scope="module")
def box(client):
    with client.sandbox(files={"in/a.txt": "one\n"}) as box:
        yield box
    assert gone(box.task)


def test_a_command_has_its_input_folder_variables_and_user(box):
    command = 'cat - a.txt; echo "$A $(id -u)" >&2; exit 3'
    ran = box.exec(command, stdin="né\n", cwd="in", env={"A": "b c"}, user=65534)
    assert ran == skep.ExecResult(3, stdout="né\none\n", stderr="b c 65534\n")
    assert box.exec(["echo", "$HOME"]).stdout == "$HOME\n"
    assert box.exec(["ls", PurePosixPath(".")], cwd=PurePosixPath("in")).stdout == "a.txt\n"
    assert box.exec(["no-such-program"]).exit_code == 127
    assert box.exec("sleep 600", timeout=0.5) == skep.ExecResult(124, 9, timed_out=True)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        box.exec("true", cwd="nowhere")
    with pytest.raises(TypeError, match="StringIO"):
        box.exec("cat", stdin=io.StringIO())
    with pytest.raises(UnicodeEncodeError):
        box.exec("cat", stdin="\udcff")


def test_large_streams_neither_block_nor_grow_without_bound(box):
    ran = box.exec("cat", stdin="<" + "x" * (4 << 20) + ">", max_output=4)
    assert (ran.stdout, ran.truncated) == (f"<x\n[{(4 << 20) - 2} bytes omitted]\nx>", True)
    assert box.exec("head -c 1", stdin=b"x" * (32 << 20)) == skep.ExecResult(0, stdout="x")


def test_a_command_that_dies_of_unread_output_says_so(box):
    with box.spawn("exec yes") as process:
        next(iter(process))
        until(lambda: not box.exec(["pgrep", "-x", "yes"]).ok)
        with pytest.raises(skep.ConnectionLost, match="not read for 30 s"):
            process.wait()


def test_a_process_streams_both_ways(box):
    with box.spawn(r"printf 'caf\303'; read x; printf '\251 %s' $x; exec sleep 600") as process:
        pieces = iter(process)
        assert next(pieces) == skep.Output("stdout", b"caf\xc3", "caf")
        process.write("noir\n")
        assert next(pieces).text == "é noir"
        process.signal()
        assert process.wait() == skep.ExecResult(143, 15)
    with box.spawn("read x; stty size", tty=(24, 80)) as process:
        process.resize(40, 120)
        process.write("\n")
        assert "40 120" in process.wait().stdout


def test_cancelling_a_command_kills_it_alone(box):
    async def cancel_one():
        sleeper = asyncio.create_task(box.aio.exec(["sleep", "601"]))
        while not (await box.aio.exec(["pgrep", "-f", "sleep 601"])).ok:
            pass
        # A blocking call is fine on a thread that has a loop, as in a notebook.
        assert box.exec("true").ok
        sleeper.cancel()

    asyncio.run(cancel_one())
    until(lambda: not box.exec(["pgrep", "-f", "sleep 601"]).ok)


def test_files_and_folders_go_in_and_out(box, tmp_path):
    data = random.Random(1).randbytes(3 << 20)
    box.write("new/ü &+%20?.bin", data)
    assert box.read("/workspace/new/ü &+%20?.bin") == data

    (tmp_path / "up/empty").mkdir(parents=True)
    (tmp_path / "up/run").write_text("#!/bin/sh\necho ran")
    (tmp_path / "up/run").chmod(0o755)
    box.upload(tmp_path / "up", "/opt/up")
    box.upload(tmp_path / "up/run", "run")
    assert box.exec("./run; /opt/up/run; ln -s /etc /opt/up/out").stdout == "ran\nran\n"
    box.download("/opt/up", tmp_path / "down")
    assert sorted(os.listdir(tmp_path / "down")) == ["empty", "run"]
    (tmp_path / "copy").touch(0o600)
    box.download("run", tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o600
    for folder in ("made/", "/tmp"):
        box.upload(tmp_path / "up/run", folder)
    box.download("made/run", f"{tmp_path}/made/")
    box.download("/tmp/run", tmp_path)
    assert (tmp_path / "made/run").read_text() == (tmp_path / "run").read_text()

    for error, call in [
        (FileNotFoundError, lambda: box.download("missing", tmp_path / "copy")),
        (IsADirectoryError, lambda: box.read("/etc")),
        (TypeError, lambda: box.write("run", None)),
        (NotADirectoryError, lambda: box.write("run/below", "")),
        (PermissionError, lambda: box.write("/etc/passwd", data, user="nobody")),
        (skep.Refused, lambda: box.read("run", limit=3)),
    ]:
        with pytest.raises(error):
            call()
    assert (tmp_path / "copy").read_text() == "#!/bin/sh\necho ran"


def test_a_hundred_transfers_can_run_at_once(box):
    async def write_all():
        await asyncio.gather(*(box.aio.write(f"many/{n}", "x") for n in range(100)))

    asyncio.run(write_all())
    assert box.exec("cat many/*").stdout == "x" * 100


def test_a_forwarded_port_carries_a_half_close(box, caplog):
    echo = (
        "import socket; server = socket.create_server(('127.0.0.1', 8000)); print(flush=True); "
        "peer = server.accept()[0]; peer.sendall(peer.makefile('rb').read()[::-1])"
    )
    data = random.Random(2).randbytes(1 << 20)
    with box.spawn(["python3", "-c", echo]) as process, box.forward(8000) as forward:
        next(iter(process))
        with socket.create_connection(("127.0.0.1", forward.port)) as connection:
            connection.sendall(data)
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read() == data[::-1]
        assert process.wait().ok
        with socket.create_connection(("127.0.0.1", forward.port)) as connection:
            assert connection.recv(1) == b""
    assert "port 8000" in caplog.text


def test_new_options_reach_the_next_command(box):
    box.configure(env={"A": "new"})
    assert box.exec("echo $A").stdout == "new\n"


def test_files_follow_a_framework_back_and_stay_while_it_goes_on(box):
    async def travel(sandbox):
        async def step(saved, text):
            await threads.align(sandbox, saved)
            seen = await threads.run_command(sandbox, f"echo {text} >> steps; cat steps", None)
            return await threads.mark(sandbox), seen.removesuffix("\n[exit code 0]").split()

        first, _ = await step(None, "a")
        await sandbox.exec("echo outside >> steps")
        second, seen = await step(first, "b")
        assert seen == ["a", "outside", "b"]
        assert (await step(first, "c"))[1] == ["a", "c"]
        assert (await step(second, "d"))[1] == ["a", "outside", "b", "d"]

    asyncio.run(travel(box.aio))


def test_a_thread_has_one_sandbox_which_outlives_its_block(client):
    assert client.find("kept") is None
    with client.sandbox("kept") as first:
        pass
    assert client.find("kept").id == skep.Threads(client, prefix="ke").sandbox("pt").id == first.id
    first.destroy()
    assert client.find("kept") is None


def test_an_ephemeral_sandbox_goes_with_a_program_that_dies(client):
    program = "import os, skep\nwith skep.Client().sandbox() as box: print(box.id); os._exit(0)"
    sandbox = subprocess.check_output([sys.executable, "-uc", program], text=True).strip()
    until(lambda: gone(client.task(sandbox)))


def test_a_program_that_leaves_events_unread_exits_in_silence(box):
    program = f"""if True:
        import asyncio, logging, skep
        # Development mode also reports slow callbacks, which depend on the machine.
        logging.getLogger('asyncio').addFilter(lambda it: not it.msg.startswith('Executing'))
        task = skep.Client().task('{box.id}')
        skep.Client().attach('{box.id}').write('note', '')
        next(left := task.events(follow=True))
        async def first():
            async for event in task.aio.events(follow=True):
                return
        asyncio.run(first())
    """
    assert box.exec("true").ok
    python = [sys.executable, "-Xdev", "-c", program]
    assert subprocess.check_output(python, stderr=subprocess.STDOUT) == b""

"""What a host is run in lets nothing in, and leaves nothing behind."""

import fcntl
import socket
import sys

import pytest

import namespace

# Its child leaves the process group, and holds a lock on the file for as long as it lives.
LEAVES_A_CHILD = """
import fcntl, subprocess
held = open("held", "w")
fcntl.flock(held, fcntl.LOCK_EX)
subprocess.Popen(["/bin/sleep", "60"], stdout=held, start_new_session=True)
print("started", flush=True)
"""


def output(folder, *command) -> str:
    log = folder / "log"
    namespace.run(command, cwd=folder, env={"LANG": "C.UTF-8"}, log=log)
    return log.read_text()


def test_there_is_only_loopback(tmp_path):
    program = "import socket; print(socket.if_nameindex())"
    assert output(tmp_path, sys.executable, "-c", program) == "[(1, 'lo')]\n"


def test_nothing_runs_beside_another_interface(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    # This process is in no namespace of its own, so it must not touch the real interface.
    monkeypatch.setattr(namespace, "bring_up_loopback", lambda: None)
    with pytest.raises(SystemExit, match="more than loopback: eth0"):
        namespace.main(["touch", tmp_path / "ran"])
    assert not (tmp_path / "ran").exists()


def test_no_variable_is_inherited(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "of-whoever-runs-the-tests")
    assert output(tmp_path, "/usr/bin/env") == "LANG=C.UTF-8\n"


def test_no_process_outlives_the_command(tmp_path):
    assert output(tmp_path, sys.executable, "-c", LEAVES_A_CHILD) == "started\n"
    assert not is_locked(tmp_path / "held")


def is_locked(path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False

"""A test that gets SIGKILL. Run as a script, this file is that test."""

from __future__ import annotations

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from programs import Client

import sdt_tools

ROUNDS = 200 if "SDT_SOAK" in os.environ else 8


def be_victim(server: int, kv: str, directory: Path) -> None:
    print("starting", flush=True)
    attached = sdt_tools.attach(server, ["kv:*"], pause_at=["kv:read"])
    # In a session of its own, where a signal to our process group does not reach it.
    launched = sdt_tools.launch(["setsid", "--wait", kv, directory / "launched"], ["kv:*"])
    client = Client(directory)
    print("pausing", flush=True)
    while True:
        client.send("add victim")
        hit = attached.wait_for("kv:read")
        launched.drain()
        hit.resume()
        client.reply()


def survivors(directory: Path) -> list[Path]:
    """The victim and all that it starts have this variable."""
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"VICTIM={directory}".encode() in (path / "environ").read_bytes().split(b"\0"):
                found.append(path)
    return found


def code(pid: int) -> bytes:
    """All that the process has mapped from files to run."""
    parts = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if " r-xp " in line and "/" in line:
                start, end = (int(address, 16) for address in line.split()[0].split("-"))
                parts.append(os.pread(memory.fileno(), end - start, start))
    return b"".join(parts)


def test_sigkill_leaves_nothing_paused_armed_or_running(
    server: int, kv: Path, directory: Path
) -> None:
    (directory / "launched").mkdir()
    original = code(server)
    chance = random.Random(1)
    start_up = 0.0
    for number in range(ROUNDS):
        with subprocess.Popen(
            [sys.executable, "-B", __file__, str(server), kv, directory],
            env={**os.environ, "VICTIM": str(directory)},
            stdout=subprocess.PIPE,
            start_new_session=True,
        ) as victim:
            assert victim.stdout and victim.stdout.readline() == b"starting\n"
            # Every second victim dies during its start, for which the one before gives the time.
            if number % 2 == 0:
                start = time.monotonic()
                assert b"pausing\n" in victim.stdout
                start_up = time.monotonic() - start
            time.sleep(chance.uniform(0, start_up if number % 2 else 0.02))
            chance.choice([os.kill, os.killpg])(victim.pid, signal.SIGKILL)
        deadline = time.monotonic() + 60
        # A process can fork and end during a look. Its child then shows in the next.
        while left := survivors(directory) or survivors(directory):
            assert time.monotonic() < deadline, f"round {number} left {left}"
            time.sleep(0.005)
        is_restored = code(server) == original
        assert is_restored
        for thread in Path(f"/proc/{server}/task").iterdir():
            with contextlib.suppress(OSError):
                assert "TracerPid:\t0\n" in (thread / "status").read_text()
        with Client(directory) as client:
            client.ask("add a")
            assert client.ask("get a") == number + 1


if __name__ == "__main__":
    be_victim(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))

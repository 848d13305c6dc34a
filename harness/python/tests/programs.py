"""The programs under test, and a client of `kv`."""

from __future__ import annotations

import socket
import subprocess
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[3] / "fixtures/c/live"


def build(name: str, directory: Path) -> Path:
    program = directory / name
    subprocess.run(["gcc", "-O2", "-pthread", FIXTURES / f"{name}.c", "-o", program], check=True)
    return program


class Client:
    def __init__(self, directory: Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(str(directory / "socket"))

    def send(self, request: str) -> None:
        self.socket.sendall(f"{request}\n".encode())

    def reply(self) -> int:
        return int(self.socket.recv(32))

    def ask(self, request: str) -> int:
        self.send(request)
        return self.reply()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

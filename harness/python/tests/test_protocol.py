"""`sdt-trace control`, as a client in another language speaks to it."""

from __future__ import annotations

import json
import socket
import subprocess
from pathlib import Path
from typing import Any

from programs import Client

import sdt_tools

BAD_REQUESTS = [
    (b"", "cannot read the request"),
    (b"drain", "cannot read the request"),
    (b"[1]", "cannot read the request"),
    (b'{"op":"\xff"}', "cannot read the request"),
    (b'{"op":' + b"[" * 100_000, "recursion limit"),
    (b'{"op":"dance"}', "unknown variant `dance`"),
    (b'{"op":"drain","all":true}', "unknown field `all`"),
    (b'{"op":"wait_for"}', "missing field `event`"),
    (b'{"op":"wait_for","event":"kv:commit("}', "cannot read the event"),
    (b'{"op":"wait","timeout":-1}', "cannot be -1 seconds"),
    (b'{"op":"signal","signal":999}', "cannot send signal 999"),
    (b'{"op":"start","pid":0}', "only once"),
    (b'{"op":"wait_for","event":"' + b"x" * 3_000_000 + b'"}', "longer than the limit"),
]


def test_a_bad_request_gets_an_error_and_tracing_goes_on(server: int, directory: Path) -> None:
    ours, theirs = socket.socketpair()
    command = ["sdt-trace", "control", "--fd", str(theirs.fileno())]
    with theirs:
        control = subprocess.Popen(command, pass_fds=[theirs.fileno()])
    with control, ours, ours.makefile("rb") as replies, Client(directory) as client:

        def ask(request: bytes) -> Any:
            ours.sendall(request + b"\n")
            return json.loads(replies.readline())

        assert json.loads(replies.readline()) == {"version": sdt_tools.__version__}
        assert "send `start` first" in ask(b'{"op":"drain"}')["error"]["message"]
        assert "either `argv`" in ask(b'{"op":"start"}')["error"]["message"]
        start = {"id": "first", "op": "start", "pid": server, "events": ["kv:commit(seq)"]}
        assert ask(json.dumps(start).encode()) == {"id": "first", "pid": server}
        for request, said in BAD_REQUESTS:
            seq = client.ask("add a")
            assert said in ask(request)["error"]["message"]
            assert [hit["args"] for hit in ask(b'{"op":"drain"}')["hits"]] == [{"seq": seq}]
        assert ask(b'{"op":"close"}') == {"id": None, "status": None}
    assert control.returncode == 0

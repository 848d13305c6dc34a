"""Each call of the package."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FrameType

import pytest
from programs import FIXTURES, Client

import sdt_tools


def test_a_hit_has_its_names_thread_and_time(kv: Path, directory: Path) -> None:
    events = ["kv:ready", "kv:read(key: str, value) if key == 'b' as got"]
    with sdt_tools.launch([kv, directory], events) as traced:
        assert traced.wait_for("kv:ready(recovered)").args == {"recovered": 0}
        before = time.monotonic_ns()
        with Client(directory) as client:
            client.ask("add a")
            client.ask("add b")
        [hit] = traced.drain()
        assert (hit.event, hit.args, hit.paused) == ("got", {"key": "b", "value": 0}, False)
        assert hit.pid == traced.pid != hit.tid
        assert before < hit.time < time.monotonic_ns()
        assert traced.drain() == []
        with pytest.raises(sdt_tools.Error, match="not paused"):
            hit.resume()
    assert traced.returncode == -signal.SIGTERM
    assert not os.path.exists(f"/proc/{traced.pid}")


def test_wait_for_leaves_the_others_and_a_timeout_shows_them(server: int, directory: Path) -> None:
    with sdt_tools.attach(server, ["kv:commit(seq)"]) as traced, Client(directory) as client:
        for _ in range(3):
            client.ask("add a")
        assert traced.wait_for("kv:commit if seq == 2", timeout=0).args["seq"] == 2
        with pytest.raises(TimeoutError, match="kv:commit seq=1; kv:commit seq=3"):
            traced.wait_for("kv:commit if seq == 2", timeout=0.01)
        assert [hit.args["seq"] for hit in traced.drain()] == [1, 3]


def test_the_list_of_pauses_can_be_replaced(server: int, directory: Path) -> None:
    with sdt_tools.attach(server, ["kv:*"]) as traced, Client(directory) as client:
        for seq in range(1, 60, 2):
            traced.pause_at([f"kv:commit(seq) if seq >= {seq}"])
            client.send("add a")
            hit = traced.wait_for(f"kv:commit if seq == {seq}")
            assert hit.paused
            assert "(tracing stop)" in Path(f"/proc/{server}/task/{hit.tid}/status").read_text()
            traced.pause_at([])
            with Client(directory) as other:
                assert other.ask("add b") == seq + 1
            hit.resume()
            assert client.reply() == seq


def test_one_thread_can_wait_while_another_drains(server: int, directory: Path) -> None:
    with sdt_tools.attach(server, ["kv:commit"]) as traced, ThreadPoolExecutor() as pool:
        waiting = pool.submit(traced.wait_for, "kv:commit")
        for _ in range(50):
            assert traced.drain() == []
        with Client(directory) as client:
            client.ask("add a")
        assert waiting.result().args == {"arg1": 1}


def test_a_contract_gives_the_events(server: int, directory: Path) -> None:
    with sdt_tools.attach(server, contract=FIXTURES / "kv.toml") as traced:
        with Client(directory) as client:
            client.ask("add a")
        assert [hit.args for hit in traced.drain()] == [{"key": "a", "value": 0}, {"seq": 1}]
    with pytest.raises(sdt_tools.Error, match="none.toml"):
        sdt_tools.attach(server, contract=directory / "none.toml")


def test_a_test_can_attach_to_its_own_process() -> None:
    with sdt_tools.attach(os.getpid(), ["fn:getpgid(pid: i32)"]) as own:
        os.getpgid(own.pid)
        assert [hit.args["pid"] for hit in own.drain()] == [os.getpid()]


def test_values_are_decoded_and_an_unreadable_one_raises(rounds: Path) -> None:
    event = "live:values(text: str, start: bytes[2], null: str, bad: str)"
    with sdt_tools.launch([rounds, b"a\xffb"], [event]) as traced:
        assert traced.wait() == 0
        with pytest.raises(sdt_tools.Incomplete, match="cannot tell"):
            traced.wait_for("live:values if bad == 'x'")
        args = traced.wait_for("live:values").args
        assert (args["text"], args["start"], args["null"]) == ("a\udcffb", b"a\xff", None)
        with pytest.raises(sdt_tools.Incomplete, match="`bad` of live:values"):
            args["bad"]
        with pytest.raises(TimeoutError, match="before the command exited with status 0"):
            traced.wait_for("live:values")


def test_launch_takes_what_popen_does(directory: Path) -> None:
    script = 'read -r line; echo "$line $X $HOME $PWD"; echo said >&2; exit 3'
    pipe = subprocess.PIPE
    with sdt_tools.launch(
        ["sh", "-c", script],
        ["fn:_exit"],
        cwd=directory,
        env={"X": "x=1"},
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
    ) as shell:
        assert shell.stdin and shell.stdout and shell.stderr
        with pytest.raises(subprocess.TimeoutExpired):
            shell.wait(0.01)
        shell.stdin.write(b"in\n")
        shell.stdin.close()
        assert shell.stdout.read().decode() == f"in x=1  {directory.resolve()}\n"
        assert shell.stderr.read() == b"said\n"
        assert shell.wait() == 3


def test_a_gap_is_raised_by_the_end_of_with_at_the_latest(server: int, directory: Path) -> None:
    traced = sdt_tools.attach(server, ["kv:commit"], max_hits=2)
    with pytest.raises(sdt_tools.Incomplete, match="more than 2 hits"), traced:
        with Client(directory) as client:
            for _ in range(3):
                client.ask("add a")
        with pytest.raises(sdt_tools.Error, match="is not traced"):
            traced.wait_for("kv:read")


def test_a_mistyped_name_is_an_error_at_once(kv: Path, directory: Path, server: int) -> None:
    with pytest.raises(sdt_tools.Error, match="did you mean `kv:commit`"):
        sdt_tools.launch([kv, directory], ["kv:comit"])
    with sdt_tools.attach(server, ["kv:*"]) as traced:
        with pytest.raises(sdt_tools.Error, match="did you mean `kv:commit`"):
            traced.pause_at(["kv:comit"])
        with pytest.raises(sdt_tools.Error, match="no argument `sqe`"):
            traced.wait_for("kv:commit if sqe == 1")


def test_a_missing_or_other_sdt_trace_is_named(
    directory: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(sys, "executable", str(directory / "python"))
    monkeypatch.setenv("PATH", str(directory / "none"))
    with pytest.raises(sdt_tools.Unavailable, match=f"neither in {directory} nor on PATH"):
        sdt_tools.launch(["true"])
    other = directory / "sdt-trace"
    greeting = """echo '{"version":"9.9.9"}' >&"$3" """
    for script, said in [(greeting, "is version 9.9.9"), ("exit 2", "has no `control`")]:
        other.write_text(f"#!/bin/bash\n{script}\n")
        other.chmod(0o755)
        with pytest.raises(sdt_tools.Unavailable, match=said):
            sdt_tools.launch(["true"])


def test_an_interrupted_call_is_a_gap_and_leaves_nothing_paused(
    server: int, directory: Path
) -> None:
    def interrupt(_: int, frame: FrameType | None) -> None:
        # Only once the call waits for its reply.
        if any(it.f_code.co_name == "_receive" for it, _ in traceback.walk_stack(frame)):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TimeoutError("alarm")

    traced = sdt_tools.attach(server, pause_at=["kv:commit"], max_pause=None)
    with Client(directory) as client:
        client.send("add a")
        traced.wait_for("kv:commit")
        before = signal.signal(signal.SIGALRM, interrupt)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
            with pytest.raises(TimeoutError, match="alarm"):
                traced.wait_for("kv:commit")
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, before)
        assert client.reply() == 1
        assert client.ask("add a") == 2
    for call in (traced.drain, lambda: traced.wait_for("kv:commit"), traced.close):
        with pytest.raises(sdt_tools.Incomplete, match="TimeoutError interrupted `wait_for`"):
            call()


def test_an_interruption_after_the_reply_is_a_gap_too(
    server: int, directory: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def interrupt(*_: object) -> None:
        raise KeyboardInterrupt

    traced = sdt_tools.attach(server, ["kv:commit"])
    with Client(directory) as client:
        client.ask("add a")
    monkeypatch.setattr(sdt_tools.Hit, "__init__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        traced.drain()
    for call in (traced.drain, traced.close):
        with pytest.raises(sdt_tools.Incomplete, match="interrupted `drain`"):
            call()


def test_a_forked_child_leaves_the_session_alone(server: int, directory: Path) -> None:
    with sdt_tools.attach(server, ["kv:commit"]) as traced, Client(directory) as client:
        child = os.fork()
        if child == 0:
            status = 1
            try:
                with traced, pytest.raises(sdt_tools.Error, match="only process"):
                    traced.drain()
                status = 0
            finally:
                os._exit(status)
        assert os.waitpid(child, 0) == (child, 0)
        client.ask("add a")
        assert len(traced.drain()) == 1


def test_a_stale_contract_is_an_error(server: int, directory: Path) -> None:
    contract = directory / "stale.toml"
    contract.write_text('version = 1\n[markers."kv:commit"]\nargs = ["seq: i32"]\n')
    with pytest.raises(sdt_tools.Error, match="`seq` of kv:commit is i64"):
        sdt_tools.attach(server, contract=contract)

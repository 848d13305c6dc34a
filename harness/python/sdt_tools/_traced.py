"""`launch`, `attach`, and what they return."""

from __future__ import annotations

import ctypes
import math
import os
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import IO, Callable, Union

from ._control import Control, Reply, Stream, T
from ._errors import Error
from ._hit import Hit

Word = Union[str, bytes, "os.PathLike[str]", "os.PathLike[bytes]"]
Events = Union[str, Iterable[str]]

_PR_SET_PTRACER = 0x59616D61


def _word(word: Word) -> str | list[int]:
    """JSON's strings are UTF-8, and a path need not be."""
    raw = os.fsencode(word)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return list(raw)


def _events(events: Events) -> list[str]:
    return [events] if isinstance(events, str) else list(events)


def _seconds(time: float | None) -> float:
    """JSON has no infinity."""
    return 1e30 if time is None or time == math.inf else time


def _ignore(_: Reply) -> None:
    pass


class Traced:
    """A program that is traced while a test talks to it. Any thread may use it.

    A signal handler that raises during a call ends tracing, and later calls raise `Incomplete`.

    Attributes:
        pid: the process that was launched, or attached to.
        returncode: as on a Popen, after `wait` or `close`. An attached process has none.
        stdin, stdout, stderr: as on a Popen.
    """

    def __init__(self, control: Control, start: Mapping[str, object]) -> None:
        self._control = control
        self._is_closed = False
        self.returncode: int | None = None
        self.stdin: IO[bytes] | None = control.process.stdin
        self.stdout: IO[bytes] | None = control.process.stdout
        self.stderr: IO[bytes] | None = control.process.stderr
        try:
            self.pid: int = control.call("start", itemgetter("pid"), **start)
        except BaseException:
            control.close()
            raise

    def _call(self, op: str, decode: Callable[[Reply], T], **fields: object) -> T:
        if self._is_closed:
            raise Error("tracing has been closed")
        return self._control.call(op, decode, **fields)

    def _resume(self, number: int) -> None:
        # Closing has resumed every thread.
        if not self._is_closed:
            self._call("resume", _ignore, hit=number)

    def drain(self) -> list[Hit]:
        """Removes and returns, in order, every hit that fired before the call."""
        return self._call("drain", lambda reply: [Hit(hit, self._resume) for hit in reply["hits"]])

    def wait_for(self, event: str, timeout: float | None = 30) -> Hit:
        """Removes and returns the first hit that fits `event`, and leaves the others.

        Raises `TimeoutError`, which shows the last few, if none comes in time or the program ends.
        """
        return self._call(
            "wait_for",
            lambda reply: Hit(reply["hit"], self._resume),
            event=event,
            timeout=_seconds(timeout),
        )

    def pause_at(self, events: Events) -> None:
        """Replaces the list of events that pause their thread. Paused threads stay so."""
        self._call("pause_at", _ignore, events=_events(events))

    def send_signal(self, sig: int) -> None:
        """Signals the process, unless it has ended."""
        if not self._is_closed:
            self._call("signal", _ignore, signal=int(sig))

    def terminate(self) -> None:
        """Sends SIGTERM."""
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Sends SIGKILL. In a launched command, every process with a paused thread dies too."""
        self.send_signal(signal.SIGKILL)

    def wait(self, timeout: float | None = None) -> int | None:
        """Waits until the process and its descendants have ended, and returns `returncode`.

        Raises `subprocess.TimeoutExpired` as a Popen does.
        """
        if not self._is_closed:
            try:
                self.returncode = self._call(
                    "wait", itemgetter("status"), timeout=_seconds(timeout)
                )
            except TimeoutError as error:
                raise subprocess.TimeoutExpired(f"process {self.pid}", _seconds(timeout)) from error
        return self.returncode

    def close(self) -> None:
        """Resumes all threads and detaches; a launched command is stopped.

        Raises `Incomplete` if there is a gap that no other call has reported. In a forked child
        it does nothing.
        """
        if self._is_closed or self._control.is_forked:
            return
        self._is_closed = True
        try:
            self.returncode = self._control.call("close", itemgetter("status"))
        finally:
            self._control.close()

    def __enter__(self) -> Traced:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except Error:
            # The test's own failure says more.
            if raised is None:
                raise


def _options(
    events: Events,
    contract: Word | None,
    pause_at: Events,
    backend: str,
    files: Iterable[Word],
    max_hits: int,
    max_pause: float | None,
) -> dict[str, object]:
    return {
        "events": _events(events),
        "contract": None if contract is None else _word(contract),
        "pause_at": _events(pause_at),
        "backend": backend,
        "files": [_word(file) for file in files],
        "max_hits": max_hits,
        "max_pause": _seconds(max_pause),
    }


def launch(
    args: Word | Sequence[Word],
    events: Events = (),
    *,
    contract: Word | None = None,
    pause_at: Events = (),
    backend: str = "ptrace",
    files: Iterable[Word] = (),
    max_hits: int = 100_000,
    max_pause: float | None = 60,
    cwd: Word | None = None,
    env: Mapping[str, str] | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
) -> Traced:
    """Starts a command, with everything armed. It ends with the test, however that ends.

    Args:
        args, cwd, env, stdin, stdout, stderr: as for `subprocess.Popen`. No shell is involved.
        events: as for `sdt-trace -e`. With no event at all, every marker is traced.
        contract: a file whose markers are traced too, with their arguments.
        pause_at: events that pause their thread, until `Hit.resume`.
        backend: "ptrace", "jump" or "perf". Only the first can pause.
        files: more files to search, such as a library that is loaded with `dlopen`.
        max_hits: how many hits may wait to be taken. One more is a gap.
        max_pause: after so many seconds a paused thread goes on, which is a gap.
    """
    start = _options(events, contract, pause_at, backend, files, max_hits, max_pause)
    words = [args] if isinstance(args, (str, bytes, os.PathLike)) else args
    start["argv"] = [_word(word) for word in words]
    if cwd is not None:
        start["cwd"] = _word(cwd)
    if env is not None:
        start["env"] = [_word(os.fsencode(k) + b"=" + os.fsencode(v)) for k, v in env.items()]
    return Traced(Control(stdin, stdout, stderr), start)


def attach(
    pid: int,
    events: Events = (),
    *,
    contract: Word | None = None,
    pause_at: Events = (),
    backend: str = "ptrace",
    files: Iterable[Word] = (),
    max_hits: int = 100_000,
    max_pause: float | None = 60,
) -> Traced:
    """Traces a running process and its descendants, and returns once all is armed.

    The other arguments are those of `launch`.
    """
    start = _options(events, contract, pause_at, backend, files, max_hits, max_pause)
    start["pid"] = pid
    control = Control(subprocess.DEVNULL, None, None)
    if pid == os.getpid():
        # Yama lets a child trace us only by our consent. Without Yama this fails, harmlessly.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(control.process.pid), 0, 0, 0)
    return Traced(control, start)

"""Starts `sdt-trace control`, and exchanges JSON Lines with it."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from typing import IO, Any, Callable, TypeVar, Union

from ._errors import Error, Incomplete, Unavailable

VERSION = "0.2.0"

Stream = Union[int, IO[Any], None]
Reply = dict[str, Any]
T = TypeVar("T")

_MAX_REQUEST = 1 << 20
_ERRORS: dict[str, type[Exception]] = {
    "incomplete": Incomplete,
    "timeout": TimeoutError,
    "unavailable": Unavailable,
}


def _find_command() -> str:
    beside = os.path.dirname(sys.executable)
    found = shutil.which("sdt-trace", path=beside) or shutil.which("sdt-trace")
    if found is None:
        raise Unavailable(
            f"sdt-trace is neither in {beside} nor on PATH; install version {VERSION}"
        )
    return found


class Control:
    """A connection that several threads may use at once."""

    def __init__(self, stdin: Stream, stdout: Stream, stderr: Stream) -> None:
        command = _find_command()
        self._socket, theirs = socket.socketpair()
        # The program may have set a default with `socket.setdefaulttimeout`.
        self._socket.setblocking(True)
        theirs.setblocking(True)
        with theirs:
            try:
                self.process = subprocess.Popen(
                    [command, "control", "--fd", str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                )
            except BaseException:
                self._socket.close()
                raise
        self._lines = self._socket.makefile("rb")
        self._ids = itertools.count(1)
        self._sending = threading.Lock()
        self._changed = threading.Condition()
        self._owner = os.getpid()
        # Why no later answer can be trusted.
        self._gap: str | None = None
        self._is_reading = False
        self._replies: dict[int, Reply] = {}
        try:
            self._check_version(command)
        except BaseException:
            self.close()
            raise

    def _check_version(self, command: str) -> None:
        greeting = self._lines.readline()
        if greeting:
            version = json.loads(greeting)["version"]
            if version == VERSION:
                return
            found = f"is version {version}"
        else:
            found = "has no `control`, or cannot run"
        raise Unavailable(f"{command} {found}, and this package needs version {VERSION}")

    @property
    def is_forked(self) -> bool:
        """A forked child shares the socket, so it would take its parent's replies."""
        return os.getpid() != self._owner

    def call(self, op: str, decode: Callable[[Reply], T], **fields: object) -> T:
        """`decode` runs in here, so that an interruption of it counts as a gap too."""
        if self.is_forked:
            raise Error(f"only process {self._owner}, which started tracing, can use it")
        if self._gap is not None:
            raise Incomplete(self._gap)
        request_id = next(self._ids)
        request = {"id": request_id, "op": op, **fields}
        line = json.dumps(request, ensure_ascii=False, allow_nan=False).encode() + b"\n"
        # The reply to a longer one would have no id.
        if len(line) > _MAX_REQUEST:
            raise Error(f"the request is longer than the limit of {_MAX_REQUEST} bytes")
        try:
            with self._sending:
                self._socket.sendall(line, socket.MSG_NOSIGNAL)
            reply = self._receive(request_id)
            if "error" not in reply:
                return decode(reply)
        except ConnectionError as error:
            self._abandon("sdt-trace has ended, so hits may be missing")
            raise Incomplete(self._gap) from error
        except BaseException as error:
            # A signal handler raised. A reply may be lost or half read, even another thread's.
            self._abandon(f"{type(error).__name__} interrupted `{op}`, so hits may be missing")
            raise
        raise _ERRORS.get(reply["error"]["kind"], Error)(reply["error"]["message"])

    def _abandon(self, why: str) -> None:
        """Ends tracing, since a thread may be paused at a hit that nobody will get."""
        self._gap = self._gap or why
        # Another thread may have closed it.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._changed:
            self._changed.notify_all()

    def _receive(self, request_id: int) -> Reply:
        """One of the waiting threads reads, and hands the others their replies."""
        with self._changed:
            while request_id not in self._replies:
                if self._gap is not None:
                    raise Incomplete(self._gap)
                if self._is_reading:
                    self._changed.wait()
                    continue
                self._is_reading = True
                self._changed.release()
                try:
                    line = self._lines.readline()
                finally:
                    self._changed.acquire()
                    self._is_reading = False
                    self._changed.notify_all()
                if not line.endswith(b"\n"):
                    raise ConnectionResetError
                reply = json.loads(line)
                self._replies[reply["id"]] = reply
            return self._replies.pop(request_id)

    def close(self) -> None:
        # Closing would not do: a forked process may hold a copy of the socket.
        self._socket.shutdown(socket.SHUT_RDWR)
        self.process.wait()
        self._lines.close()
        self._socket.close()
        for pipe in (self.process.stdin, self.process.stdout, self.process.stderr):
            if pipe is not None:
                with contextlib.suppress(BrokenPipeError):
                    pipe.close()

"""A hit, and its arguments."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Callable

from ._errors import Error, Incomplete

# As `sdt-trace` words it.
_NULL = "it is a null pointer"


class _Arguments(Mapping[str, Any]):
    """Decodes a value when it is read, so an unreadable one fails only a test that needs it."""

    def __init__(self, event: str, values: dict[str, Any]) -> None:
        self._event = event
        self._values = values

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        if not isinstance(value, dict):
            return value
        if "float" in value:
            return float(value["float"])
        if "bytes" in value:
            return bytes.fromhex(value["bytes"])
        if value.get("unreadable") == _NULL:
            return None
        if "unreadable" in value or value.get("cut"):
            why = value.get("unreadable", "only its start could be read")
            raise Incomplete(f"`{name}` of {self._event} is unreadable: {why}")
        return bytes.fromhex(value["hex"]).decode(errors="surrogateescape")

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class Hit:
    """One firing of an event.

    Attributes:
        event: `provider:marker`, or the alias that the event was given.
        args: the arguments by name. Reading one that is unreadable or cut raises `Incomplete`;
            one behind a null pointer is `None`.
        pid, tid: the process and the thread.
        time: nanoseconds, on the clock of `time.monotonic_ns`.
        paused: whether its thread stands at it, until `resume`.
    """

    def __init__(self, fields: dict[str, Any], resume: Callable[[int], None]) -> None:
        self.event: str = fields["event"]
        self.args: Mapping[str, Any] = _Arguments(self.event, fields["args"])
        self.pid: int = fields["pid"]
        self.tid: int = fields["tid"]
        self.time: int = fields["time"]
        self.paused: bool = fields["paused"]
        self._has_paused = self.paused
        self._number: int = fields["number"]
        self._resume = resume

    def resume(self) -> None:
        """Lets its thread go on."""
        if not self._has_paused:
            raise Error(f"this hit of {self.event} is not paused; see `pause_at`")
        self._resume(self._number)
        self.paused = False

    def __repr__(self) -> str:
        paused = " paused" if self.paused else ""
        return f"<Hit {self.event} {self.args!r} pid={self.pid} tid={self.tid}{paused}>"

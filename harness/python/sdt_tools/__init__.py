"""SDT (USDT) markers in your own tests: their hits, and threads that wait at one.

>>> with sdt_tools.launch(["./kv"], events=["kv:put(key: str)"]) as kv:  # doctest: +SKIP
...     client.put("a")
...     assert [hit.args["key"] for hit in kv.drain()] == ["a"]
"""

from ._control import VERSION as __version__
from ._errors import Error, Incomplete, Unavailable
from ._hit import Hit
from ._traced import Traced, attach, launch

__all__ = ["Error", "Hit", "Incomplete", "Traced", "Unavailable", "__version__", "attach", "launch"]

"""The package needs nothing of pytest."""

import tempfile
import unittest
from pathlib import Path

from programs import Client, build

import sdt_tools


class Commits(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.directory = Path(scratch.name)
        program = build("kv", self.directory)
        self.kv = sdt_tools.launch([program, self.directory], ["kv:ready", "kv:commit(seq)"])
        self.addCleanup(self.kv.close)
        self.kv.wait_for("kv:ready")

    def test_a_commit_has_the_number_that_the_client_was_told(self) -> None:
        with Client(self.directory) as client:
            seq = client.ask("add a")
        self.assertEqual([hit.args for hit in self.kv.drain()], [{"seq": seq}])

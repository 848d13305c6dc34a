"""Debian's PostgreSQL, as it is shipped. One server lives through these tests, until the last."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg2
import pytest

import sdt_tools

BIN = Path("/usr/lib/postgresql/15/bin")
EVENTS = [
    "postgresql:query__start(query: str)",
    "postgresql:transaction__start(id)",
    "postgresql:transaction__commit(id)",
    "postgresql:transaction__abort(id)",
    "postgresql:buffer__sync__written",
]


class Cluster:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        initdb = [str(BIN / "initdb"), "--no-sync", "--no-locale", "-A", "trust", "-U", "test"]
        subprocess.run([*initdb, directory / "data"], check=True)
        self.start()

    def start(self) -> str:
        """Returns what the server logged until it was ready."""
        settings = ["autovacuum=off", "dynamic_shared_memory_type=mmap", "listen_addresses="]
        command = [f"{BIN}/postgres", f"-D{self.directory}/data", f"-k{self.directory}", "-F"]
        self.server = sdt_tools.launch(
            [*command, *(f"--{setting}" for setting in settings)], EVENTS, stderr=subprocess.PIPE
        )
        assert self.server.stderr
        log = ""
        while "ready to accept connections" not in log:
            line = self.server.stderr.readline()
            assert line, log
            log += line.decode()
        return log

    def connect(self) -> Any:
        connection = psycopg2.connect(host=str(self.directory), user="test", dbname="postgres")
        connection.autocommit = True
        # A backend runs a transaction of its own as it starts.
        self.server.drain()
        return closing(connection)

    def hits_of(self, connection: Any) -> list[sdt_tools.Hit]:
        return [hit for hit in self.server.drain() if hit.pid == connection.get_backend_pid()]


def run(connection: Any, query: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()[0] if cursor.description else None


def names(hits: list[sdt_tools.Hit]) -> list[str]:
    return [hit.event.rpartition("__")[2] for hit in hits if "transaction" in hit.event]


@pytest.fixture(scope="module")
def pg(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    assert os.geteuid() != 0
    cluster = Cluster(tmp_path_factory.mktemp("pg"))
    yield cluster
    with cluster.server:
        cluster.server.send_signal(signal.SIGINT)
        assert cluster.server.wait(60) == 0


def test_each_query_fires_with_its_text(pg: Cluster) -> None:
    with pg.connect() as connection:
        for number in range(50):
            query = f"select {number} * 2"
            assert run(connection, query) == number * 2
            hits = pg.hits_of(connection)
            assert [hit.args["query"] for hit in hits if "query" in hit.args] == [query]
            assert names(hits) == ["start", "commit"]


def test_transactions_end_as_the_client_was_told(pg: Cluster) -> None:
    own_id = "select virtualxid from pg_locks where pid = pg_backend_pid() and virtualxid <> ''"
    with pg.connect() as connection:
        for statement, marker in [("commit", "commit"), ("rollback", "abort")]:
            run(connection, "begin")
            told = int(run(connection, own_id).partition("/")[2])
            run(connection, statement)
            hits = pg.hits_of(connection)
            assert names(hits) == ["start", marker]
            assert [hit.args["id"] for hit in hits if "id" in hit.args] == [told, told]
        with pytest.raises(psycopg2.DataError):
            run(connection, "select 1 / 0")
        # The server reports an error before it aborts.
        pg.server.wait_for("postgresql:transaction__abort")
        assert names(pg.hits_of(connection)) == ["start"]


def test_a_row_is_unseen_while_its_backend_stands_at_commit(pg: Cluster) -> None:
    with pg.connect() as writer, pg.connect() as reader, ThreadPoolExecutor() as pool:
        run(reader, "create table paused (n int)")
        commit = f"postgresql:transaction__commit if @pid == {writer.get_backend_pid()}"
        pg.server.pause_at([commit])
        inserting = pool.submit(run, writer, "insert into paused values (1)")
        hit = pg.server.wait_for(commit)
        run(reader, "insert into paused values (2)")
        assert run(reader, "select array_agg(n) from paused") == [2]
        assert hit.paused and not inserting.done()
        pg.server.pause_at([])
        hit.resume()
        inserting.result()
        assert run(reader, "select array_agg(n order by n) from paused") == [1, 2]


def test_a_crash_inside_a_checkpoint_keeps_just_what_was_committed(pg: Cluster) -> None:
    with pg.connect() as done, pg.connect() as unfinished, ThreadPoolExecutor() as pool:
        run(done, "create table crashed as select generate_series(1, 1000) as n")
        run(unfinished, "begin; insert into crashed values (-1)")
        pg.server.pause_at(["postgresql:buffer__sync__written"])
        checkpoint = pool.submit(run, done, "checkpoint")
        hit = pg.server.wait_for("postgresql:buffer__sync__written")
        assert hit.paused
        with pg.server:
            pg.server.kill()
            assert pg.server.wait(60) == -signal.SIGKILL
        assert isinstance(checkpoint.exception(), psycopg2.Error)
    assert "automatic recovery in progress" in pg.start()
    with pg.connect() as connection:
        assert run(connection, "select array_agg(n order by n) from crashed") == [*range(1, 1001)]

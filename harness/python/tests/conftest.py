from __future__ import annotations

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from programs import build


@pytest.fixture(scope="session")
def kv(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build("kv", tmp_path_factory.mktemp("bin"))


@pytest.fixture(scope="session")
def rounds(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build("rounds", tmp_path_factory.mktemp("bin"))


@pytest.fixture
def directory(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Its name is shorter than that of `tmp_path`, so that a socket's path fits."""
    return tmp_path_factory.mktemp("d")


@pytest.fixture
def server(kv: Path, directory: Path) -> Iterator[int]:
    """The id of a `kv` that no tracer started."""
    with subprocess.Popen([kv, directory], stdout=subprocess.PIPE) as process:
        assert process.stdout is not None and process.stdout.readline() == b"ready\n"
        yield process.pid
        process.kill()

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from cable import Cable
from processes import Launcher, Process, smollm2


@pytest.fixture
def lazaret(tmp_path: Path) -> Iterator[Launcher]:
    with closing(Launcher(tmp_path)) as launcher:
        yield launcher


@pytest.fixture
def cable() -> Iterator[Cable]:
    with closing(Cable()) as cable:
        yield cable


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Process]:
    """SmolLM2 as GGUF, for the tests that leave it as they found it."""
    with closing(Launcher(tmp_path_factory.mktemp("server"))) as launcher:
        yield launcher.serve(smollm2("gguf"))

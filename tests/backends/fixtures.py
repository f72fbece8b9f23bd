"""A pytest plugin: each fixture is a real server, fresh for the test that asks for it."""

from collections.abc import Iterator

import pytest

from tests.backends.jaeger import Jaeger
from tests.backends.phoenix import Phoenix


@pytest.fixture
def jaeger(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Jaeger]:
    """An empty Jaeger."""
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


@pytest.fixture
def phoenix(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Phoenix]:
    """An empty Phoenix. It is slow to start, so ask for it in few tests."""
    with Phoenix(tmp_path_factory.mktemp("phoenix")) as server:
        yield server

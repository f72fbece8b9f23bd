"""A pytest plugin: each fixture is a server, fresh for the test that asks for it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from threading import Thread

import pytest

from tests.backends.collector import Collector
from tests.backends.jaeger import Jaeger
from tests.backends.kafka import Kafka
from tests.backends.log_sink import LogSink
from tests.backends.phoenix import Phoenix
from tests.backends.prometheus import Prometheus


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


@pytest.fixture
def prometheus(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Prometheus]:
    """A Prometheus that already holds a current sample."""
    with Prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        server.add_current_sample()
        yield server


@pytest.fixture
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    """An empty Kafka."""
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def start_collector(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Collector]]:
    """Starts Collectors: `start_collector("local.yaml", TRACES_URL=jaeger.http_endpoint)`."""
    with ExitStack() as running:

        def start(config: str, **settings: object) -> Collector:
            folder = tmp_path_factory.mktemp("collector")
            return running.enter_context(Collector(folder, config, **settings))

        yield start


@pytest.fixture
def log_sink() -> Iterator[LogSink]:
    """A stand-in for Loki."""
    with LogSink() as sink:
        Thread(target=sink.serve_forever, args=(0.05,), daemon=True).start()
        yield sink
        sink.shutdown()

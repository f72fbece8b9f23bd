"""The facts about each backend, declared once. The manual's table is made from these."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

# Monotonic delta sums, or the gauges of amounts that Prometheus adds up exactly.
MetricForm: TypeAlias = Literal["delta", "gauge"]

_HOUR = 3600
_DAY = 24 * _HOUR


class Backend(Struct, frozen=True, kw_only=True, eq=False):
    # As --backend takes it.
    name: str
    title: str
    # A pattern for the start of its OTLP address, after the scheme.
    address: str = ""
    # It may accept other signals, and throw them away.
    signals: tuple[str, ...] = ("traces", "metrics", "logs")
    # By signal, the age in seconds past which it drops data. A backend that you run has none
    # here, because its settings decide.
    max_age: Mapping[str, int] = {}
    metrics: MetricForm = "delta"
    # The span attributes from which it takes a call's cost and the person, beside our own.
    cost: str = ""
    # What it wants around the cost, where that is no bare number.
    cost_format: str = ""
    user: str = ""
    project_header: str = ""
    # Words with which it refuses an empty request although it works.
    empty_reply: str = ""
    # The query API that `verify` reads.
    query_api: str = ""
    # The end of its OTLP path, where the query API is at the same address without it.
    otlp_path: str = ""
    # The seconds that it may take to show what it has acknowledged.
    delay: float = 10
    # A pattern for the words with which it refuses old data.
    refusing: str = ""
    # How to find old work in it. {date} is the first day that was sent.
    finding: str = ""
    # The settings that make it refuse or lose old data.
    losing: str = ""
    # The tests run the real server. What is said of the others comes from their documentation.
    tested: bool = False

    def names(self, cost: object, user: object) -> dict[str, str | float]:
        """The attributes that it reads, for a span with this cost and person."""
        found: dict[str, str | float] = {self.user: str(user)} if self.user and user else {}
        if self.cost and isinstance(cost, int | float):
            found[self.cost] = self.cost_format.format(cost) or float(cost)
        return found


def _host(*domains: str) -> str:
    return rf"([\w-]+\.)*({'|'.join(map(re.escape, domains))})\.?(:\d+)?(/|$)"


UNKNOWN = Backend(
    name="other",
    title="this backend",
    finding="Most backends open on recent work. In Jaeger, set Lookback to Custom Time Range from "
    "{date}, or paste a trace id into its top bar.",
    losing="Check how long it keeps data, and the oldest data that it takes.",
)

_ROWS = (
    Backend(
        name="jaeger",
        title="Jaeger",
        signals=("traces",),
        query_api="jaeger",
        finding="Jaeger's search opens on the last hour. Set Lookback to Custom Time Range from "
        "{date}, or paste a trace id into its top bar.",
        losing="In memory, Jaeger loses all at a restart, and the first traces past max_traces. "
        "Badger keeps spans for ttl.spans, and Elasticsearch hides those beyond max_span_age; "
        "both are 72 hours by default.",
        tested=True,
    ),
    Backend(
        name="tempo",
        title="Tempo",
        signals=("traces",),
        project_header="x-scope-orgid",
        query_api="tempo",
        delay=60,
        finding="Tempo finds a trace by its id at once. A search from {date} needs "
        "ingestion_time_range_slack to reach that far, and a few minutes.",
        losing="Tempo deletes spans beyond block_retention, 14 days by default, and drops those "
        "past max_bytes_per_trace or max_traces_per_user.",
    ),
    Backend(
        name="prometheus",
        title="Prometheus",
        address=r"[^/]+(/.*)?/api/v1/otlp(/|$)",
        signals=("metrics",),
        metrics="gauge",
        project_header="x-scope-orgid",
        query_api="prometheus",
        otlp_path="/api/v1/otlp/v1/metrics",
        # A Collector gives only the address and the status.
        refusing="out of bounds|out of order sample|too old sample|api/v1/otlp/.* Code 400",
        losing="Prometheus refuses samples that are old or out of order unless "
        "storage.tsdb.out_of_order_time_window covers them, and deletes those beyond "
        "storage.tsdb.retention.time, 15 days by default.",
        tested=True,
    ),
    Backend(
        name="grafana-cloud",
        title="Grafana Cloud",
        address=_host("grafana.net"),
        max_age={"metrics": 2 * _HOUR, "logs": 7 * _DAY},
        metrics="gauge",
        query_api="tempo",
        finding="Grafana Cloud files an old span under the day on which it arrived, so open "
        "traces by their ids.",
        losing="Grafana Cloud keeps traces for 14 or 30 days, depending on the plan.",
    ),
    Backend(
        name="datadog",
        title="Datadog",
        address=_host("datadoghq.com", "datadoghq.eu", "ddog-gov.com"),
        max_age={"traces": 18 * _HOUR, "metrics": _HOUR, "logs": 18 * _HOUR},
        cost="gen_ai.cost.estimated_total",
        project_header="dd-ml-app",
    ),
    Backend(
        name="newrelic",
        title="New Relic",
        address=_host("nr-data.net", "newrelic.com"),
        max_age={"traces": _HOUR, "metrics": 2 * _DAY, "logs": 2 * _DAY},
    ),
    Backend(
        name="honeycomb",
        title="Honeycomb",
        address=_host("honeycomb.io"),
        project_header="x-honeycomb-dataset",
        finding="Query Honeycomb from {date}. Work from over 60 days ago is hard to reach there, "
        "and --shift now sends a recent copy.",
    ),
    Backend(
        name="langfuse",
        title="Langfuse",
        address=rf"{_host('langfuse.com')}|[^/]+(/.*)?/api/public/otel(/|$)",
        signals=("traces",),
        cost="gen_ai.usage.cost",
        user="user.id",
        finding="Set Langfuse's time range to begin on {date}.",
    ),
    Backend(
        name="phoenix",
        title="Phoenix",
        address=rf"{_host('phoenix.arize.com')}|[^/]+:6006(/|$)",
        signals=("traces",),
        user="user.id",
        project_header="x-project-name",
        query_api="phoenix",
        delay=60,
        finding="Phoenix opens on the last seven days, so choose a range from {date}.",
        losing="Phoenix deletes traces by the project's retention policy, and loses what is "
        "still in its queue when it stops.",
        tested=True,
    ),
    Backend(
        name="mlflow",
        title="MLflow",
        signals=("traces",),
        cost="mlflow.llm.cost",
        cost_format='{{"total_cost": {}}}',
        project_header="x-mlflow-experiment-id",
        empty_reply="no spans found",
        finding="In MLflow's Traces tab, choose a time range from {date}.",
        tested=True,
    ),
    Backend(
        name="signoz",
        title="SigNoz",
        address=_host("signoz.cloud"),
        cost="_signoz.gen_ai.total_cost",
        finding="Search SigNoz from {date}. It deletes traces after 15 days by default.",
    ),
)
BACKENDS = {backend.name: backend for backend in (*_ROWS, UNKNOWN)}
PROJECT_HEADERS = {backend.project_header for backend in _ROWS} - {""}


def recognise(url: str, headers: Mapping[str, str]) -> Backend:
    """The backend at an OTLP address. Nothing is asked of it."""
    address = url.partition("://")[2]
    for backend in _ROWS:
        if backend.address and re.match(backend.address, address, re.IGNORECASE):
            return backend
    owners = [backend for backend in _ROWS if backend.project_header in headers]
    # A header that several backends read tells nothing.
    return owners[0] if len(owners) == 1 else UNKNOWN


def refusal_advice(words: str) -> list[str]:
    """What to change, if a refusal is about the data's age."""
    return [one.losing for one in _ROWS if one.refusing and re.search(one.refusing, words)]


def choose(named: Sequence[Backend], signal: str, recognised: Backend = UNKNOWN) -> Backend:
    """The backend that a signal ends up in. Behind a Collector, each signal may have its own."""
    candidates = [*named, *([] if recognised is UNKNOWN else [recognised]), UNKNOWN]
    keepers = (backend for backend in candidates[:-1] if signal in backend.signals)
    return next(keepers, candidates[0])

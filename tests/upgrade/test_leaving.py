"""The team guide's steps for a person who leaves, on the real servers."""

import re
import shutil
from contextlib import suppress

from tests.backends.collector import CONFIGS
from tests.backends.jaeger import Jaeger
from tests.backends.prometheus import Prometheus, without_rules
from tests.backends.server import eventually
from tests.support.otlp import spans_in
from tests.support.run import cli
from tests.support.transcripts import Transcript
from tests.upgrade.support import assert_sums, replay

PEOPLE = ("quokka", "dev2")


def let_a_day_pass(prometheus):
    """Prometheus goes by its samples' times. It cannot delete late ones that are in its log."""

    def holds_name(segment):
        with suppress(FileNotFoundError):
            return b"quokka" in segment.read_bytes()

    # Each compaction begins a new segment of the log, however many blocks it writes.
    def compactions():
        text = prometheus.http.get(f"{prometheus.url}/metrics").text
        return int(re.search(r"^prometheus_tsdb_wal_segment_current (\d+)", text, re.M)[1])

    for hours_ago in range(20, 0, -4):
        before = compactions()
        prometheus.add_current_sample(hours_ago)
        eventually(compactions, before.__lt__)
    log = prometheus.folder / "data/wal"
    assert eventually(lambda: not any(map(holds_name, log.glob("0*"))))


def test_a_person_leaves(start_collector, credentials, tmp_path):
    """They go from the archive, Prometheus and Jaeger, and the other's work stays in each."""
    credentials["TOKENS_FILE"].write_text("".join(f"{name}:s-{name}\n" for name in PEOPLE))
    config = without_rules(tmp_path)
    with (
        Jaeger(tmp_path / "jaeger", CONFIGS / "backends/jaeger.yaml") as jaeger,
        Prometheus(tmp_path / "prometheus", config, "--web.enable-admin-api") as prometheus,
    ):
        prometheus.add_current_sample(hours_ago=24)
        urls = {"PROMETHEUS_URL": prometheus.url, "TRACES_URL": jaeger.http_endpoint}
        gateway = start_collector("gateway.yaml", **credentials, **urls)
        archive = gateway.folder / "archive"

        def work(name, session):
            log = Transcript(session).turn(0).save(tmp_path)
            token = ("--header", f"authorization=Bearer {name}:s-{name}")
            replay(log, "--endpoint", gateway.http_endpoint, *token, "--signals", "traces,metrics")

        for name in PEOPLE:
            work(name, f"of-{name}")
        traces = {span.resource["user.name"]: span.trace for span in spans_in(archive)}
        assert all(eventually(lambda t=trace: jaeger.spans(t)) for trace in traces.values())
        output = 'agentic_tokens{type="output"}'
        assert_sums(prometheus, output, "user", {"quokka": 10, "dev2": 10})

        assert cli("history", "forget", "--user", "quokka", "--archive", archive).exit_code == 0
        work("dev2", "later")
        assert [span.resource["user.name"] for span in spans_in(archive)] == ["dev2"] * 4
        assert not any(b"quokka" in path.read_bytes() for path in archive.iterdir())

        assert_sums(prometheus, output, "user", {"quokka": 10, "dev2": 20})
        let_a_day_pass(prometheus)
        admin = f"{prometheus.url}/api/v1/admin/tsdb"
        chosen = {"match[]": ['{user="quokka"}', '{user_name="quokka"}']}
        prometheus.http.post(f"{admin}/delete_series", chosen).raise_for_status()
        prometheus.http.post(f"{admin}/clean_tombstones").raise_for_status()
        prometheus.stop()
        prometheus.start()
        assert prometheus.sums(output, "user") == {"dev2": 20}

        jaeger.stop()
        shutil.rmtree(jaeger.folder / "jaeger-data")
        jaeger.start()
        assert cli("send", archive, "--endpoint", jaeger.http_endpoint, "--resend").exit_code == 0
        assert [len(jaeger.spans(traces[name])) for name in PEOPLE] == [0, 2]

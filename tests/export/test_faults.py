"""The delivery promise under seeded faults. FAULT_ROUNDS=500 runs the long form."""

import multiprocessing
import os
import random
import resource
import signal
import sys
import time
from collections import Counter

import pytest

import otel_bridge
from otel_bridge.export import client, exporter, folder, sending
from otel_bridge.ingest import ingest
from otel_bridge.pipeline import exporting
from tests.support.otlp import spans_in
from tests.support.receiver import Answer, Receiver
from tests.support.run import replayed
from tests.support.transcripts import history

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "12"))
TIMEOUT = 1.0
# Forked from a process that has the imports but no threads, a run starts in milliseconds.
PROCESSES = multiprocessing.get_context("forkserver")
PRELOADED = ("genai_prices.data", "otel_bridge.export.http", "otel_bridge.export.stored")
PROCESSES.set_forkserver_preload([__name__, *PRELOADED])


def run(environment, disk, timeout, options):
    """One replay with small batches. Where files reach `disk` bytes, writing fails."""
    os.environ.clear()
    os.environ.update(environment, OTEL_EXPORTER_OTLP_TIMEOUT=str(int(timeout * 1000)))
    exporter.MAX_BYTES, folder._SEGMENT_BYTES, client._FIRST_WAIT = 5000, 12_000, 0.005
    ingest.WORTH_WORKERS = ingest.JOB_BYTES = exporting.WORTH_WORKERS = exporting.JOB_SPANS = 1
    if disk:
        # Python would cut its own cache files short too, and fail on them from then on.
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (disk, disk))
    try:
        sys.exit(otel_bridge.replay(**options).exit_code)
    except otel_bridge.BridgeError:
        sys.exit(1)


class Weather:
    """One run's faults, and the requests that it answered in time with a success."""

    def __init__(self, chance, calm):
        self.chance, self.acknowledged, self.seen = chance, [], 0
        self.fault_rate = 0 if calm else chance.choice([0, 0.1, 0.3])
        self.limit, self.down_from, self.kill_at, self.kill_after, self.disk = (
            None if calm or chance.random() > odds else pick
            for odds, pick in (
                (0.3, chance.randint(1800, 4000)),
                (0.4, chance.randint(1, 12)),
                (0.25, chance.randint(1, 12)),
                (0.3, chance.uniform(0, 0.15)),
                (0.2, chance.randint(1000, 200_000)),
            )
        )
        self.process = None

    def __call__(self, request):
        self.seen += 1
        if self.seen == self.kill_at:
            self.process.kill()
        if self.down_from and self.seen >= self.down_from:
            return self.chance.choice([Answer(503), Answer(reset=True)])
        if self.limit and request.size > self.limit and len(request.spans) > 1:
            return Answer(413)
        if self.chance.random() < self.fault_rate:
            lost = [Answer(reset=True, stores=True)] * 3 + [Answer(delay=TIMEOUT * 1.5)]
            return self.chance.choice([Answer(429), Answer(502), Answer(reset=True)] * 3 + lost)
        self.acknowledged.append(request)
        return Answer(delay=self.chance.choice([0, 0, 0.02]))


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_promise_holds(logs, tmp_path, seed):
    """Each span is accepted with one content, and only requests in flight at a fault repeat."""
    chance = random.Random(seed)
    history(logs, sessions=6, turns=3)
    expected = {span.id: span for span in replayed(logs).spans}
    out, runs = tmp_path / "out", []
    with Receiver() as receiver:
        options = {"paths": logs, "endpoint": receiver.url, "out": out, "retry_for": 0.05}
        options["protocol"] = chance.choice(["http/protobuf", "http/json"])
        for calm in [False] * chance.randint(1, 4) + [True]:
            weather = receiver.script = Weather(random.Random(chance.random()), calm)
            # Only runs that get slow replies need a timeout that a busy machine could reach.
            timeout = TIMEOUT if weather.fault_rate else 30
            arguments = (
                dict(os.environ),
                weather.disk,
                timeout,
                options | {"jobs": chance.randint(1, 2)},
            )
            process = weather.process = PROCESSES.Process(target=run, args=arguments)
            process.start()
            process.join(weather.kill_after)
            process.kill()
            process.join()
            runs.append((weather, process.exitcode))
            # A request that a killed run had just sent belongs to that run.
            time.sleep(0.05 if process.exitcode < 0 else 0)

    assert runs[-1][1] == 0
    assert all(span == expected[span.id] for span in receiver.spans)
    assert {span.id for span in receiver.spans} == set(expected)
    assert Counter(span.id for span in spans_in(out)) == Counter(set(expected))
    last_sent = {span.id: request for request in receiver.requests for span in request.spans}
    for weather, code in runs:
        assert code in (0, 3, -signal.SIGKILL) or (code == 1 and weather.disk)
        repeated = [
            r for r in weather.acknowledged if any(last_sent[s.id] is not r for s in r.spans)
        ]
        assert len(repeated) <= (sending.IN_FLIGHT if code in (1, -signal.SIGKILL) else 0)

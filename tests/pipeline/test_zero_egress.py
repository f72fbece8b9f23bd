import os
import subprocess
from pathlib import Path

import pytest

from tests.support.otlp import spans_in
from tests.support.run import cli, command
from tests.support.transcripts import history

# Loaded by every Python process, workers included. gRPC makes its sockets in C, so its import
# is what gets noted.
SPY = """
import os, sys

def note(event, arguments):
    network = event.startswith("socket.") or (event == "import" and arguments[0] == "grpc")
    if network or (event == "open" and str(arguments[0]).endswith("s1.jsonl")):
        record = os.open(os.environ["SPY"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(record, f"{os.getpid()} {'network' if network else 'read'}\\n".encode())
        os.close(record)

sys.addaudithook(note)
"""


@pytest.fixture
def spied(tmp_path, logs, receiver):
    """Runs the command with an endpoint set everywhere, and gives its own id and what was seen."""
    (tmp_path / "sitecustomize.py").write_text(SPY)
    Path("otel-bridge.toml").write_text(f'endpoint = "{receiver.url}"')
    history(logs)
    # Blank lines make the logs large enough for workers.
    for path in logs.iterdir():
        path.write_bytes(path.read_bytes() + (b" " * 2**20 + b"\n") * 3)

    def run(*args, **variables):
        variables |= {"PYTHONPATH": str(tmp_path), "SPY": str(tmp_path / "seen")}
        variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
        with subprocess.Popen(command(*args), env=os.environ | variables) as process:
            assert process.wait() == 0
        seen = [line.split() for line in (tmp_path / "seen").read_text().splitlines()]
        return str(process.pid), seen

    return run


@pytest.mark.parametrize(
    ("flags", "variables"), [(["--zero-egress"], {}), ([], {"OTEL_BRIDGE_ZERO_EGRESS": "1"})]
)
def test_no_socket_in_any_process(spied, logs, receiver, flags, variables):
    """Workers do the reading, nothing touches the network, and the files are written."""
    everything = ("--signals", "traces,metrics,logs", "--endpoint", receiver.url, "--jobs", 2)

    parent, seen = spied("replay", logs, *everything, *flags, **variables)

    assert {what for _, what in seen} == {"read"}
    assert any(process != parent for process, _ in seen)
    assert (len(spans_in("otel-out")), receiver.requests) == (24, [])


def test_the_spy_does_see_sockets(spied, logs):
    """Without the flag, the same run is caught."""
    assert "network" in {what for _, what in spied("replay", logs)[1]}


def test_doctor_makes_no_probe(spied, logs):
    """It still finds the logs."""
    assert {what for _, what in spied("doctor", logs, "--zero-egress")[1]} == {"read"}


def test_send_refuses(receiver):
    """As wrong usage."""
    result = cli("send", "--endpoint", receiver.url, env={"OTEL_BRIDGE_ZERO_EGRESS": "true"})

    assert (result.exit_code, "zero egress" in result.stderr) == (2, True)

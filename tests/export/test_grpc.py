import grpc
import pytest
from google.protobuf.any_pb2 import Any
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.receiver import GrpcReceiver
from tests.support.transcripts import history

GRPC = ("--protocol", "grpc")


def abort(code, delay=None):
    def answer(context):
        if delay:
            detail = Any()
            detail.Pack(RetryInfo(retry_delay={"nanos": int(delay * 1e9)}))
            status = Status(code=grpc.StatusCode[code].value[0], message="no", details=[detail])
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        context.abort(grpc.StatusCode[code], "no")

    return answer


@pytest.mark.parametrize(
    ("code", "exit_code", "requests"),
    [
        ("UNAVAILABLE", 0, 2),
        ("ABORTED", 0, 2),
        ("RESOURCE_EXHAUSTED", 1, 1),
        ("INVALID_ARGUMENT", 1, 1),
        ("UNAUTHENTICATED", 1, 1),
    ],
)
def test_codes(logs, replay, code, exit_code, requests):
    """Only the specification's codes are retried."""
    history(logs)
    with GrpcReceiver() as server:
        server.script = [abort(code)]

        result = replay(server.url, *GRPC, "--header", "X-Team=a", "--header", "key-bin=b")

    assert (result.exit_code, len(server.requests)) == (exit_code, requests)
    assert server.requests[0].headers["x-team"] == "a"


def test_retry_info(logs, replay):
    """It makes RESOURCE_EXHAUSTED retryable, after the delay that it gives."""
    history(logs)
    with GrpcReceiver() as server:
        server.script = [abort("RESOURCE_EXHAUSTED", delay=0.5)]

        assert replay(server.url, *GRPC).exit_code == 0

    assert server.requests[1].time - server.requests[0].time >= 0.45


def test_size_error_halves(logs, replay):
    """A real server's limit is met by smaller requests."""
    expected = history(logs)
    with GrpcReceiver(max_bytes=2500) as server:
        result = replay(server.url, *GRPC)

    assert (result.exit_code, len(server.spans)) == (0, expected)


def test_partial_success(logs, replay):
    """The server's words are shown."""
    history(logs)
    partial = {"rejected_spans": 1, "error_message": "over quota"}
    with GrpcReceiver() as server:
        server.script = [
            lambda _: ExportTraceServiceResponse(partial_success=partial).SerializeToString()
        ]

        result = replay(server.url, *GRPC)

    assert (result.exit_code, "over quota" in result.stderr) == (1, True)

"""What a transport does: send one request once, and classify the reply."""

from enum import Enum, auto
from typing import NamedTuple, Protocol


class Verdict(Enum):
    ACCEPTED = auto()
    RETRY = auto()
    TOO_LARGE = auto()
    # These data will never be taken; other data may be.
    REFUSED = auto()
    # The server has trouble of its own, and may take these data another time.
    FAILED = auto()
    # No data will be taken until a person changes something.
    DENIED = auto()
    NOT_FOUND = auto()
    NOT_OTLP = auto()
    NO_TLS = auto()


class Reply(NamedTuple):
    verdict: Verdict
    words: str = ""
    # Of an accepted request, the records that the server threw away.
    rejected: int = 0
    # The seconds that the server asks us to wait.
    wait: float | None = None


class Transport(Protocol):
    def send(self, body: bytes) -> Reply:
        """Never raises, and may be called from several threads."""

    def close(self) -> None: ...


def accepted(response: bytes) -> Reply:
    """Read a protobuf export response, which has the same wire form for all signals."""
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
        ExportTraceServiceResponse,
    )

    try:
        partial = ExportTraceServiceResponse.FromString(response).partial_success
    except DecodeError:
        return Reply(Verdict.NOT_OTLP, "the reply is not OTLP")
    return Reply(Verdict.ACCEPTED, partial.error_message, max(partial.rejected_spans, 0))

"""What a comparison found, as figures and in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from otel_bridge.backends.table import Backend
from otel_bridge.inputs.times import to_datetime
from otel_bridge.verify.comparing import Result

_LISTED = 5


@dataclass(slots=True)
class Report:
    """Its fields are the keys of --json. For metrics, a trace stands for its task's points."""

    backend: str
    query_url: str
    signal: str
    delivered_traces: int
    checked_traces: int = 0
    checked_spans: int = 0
    tokens: int = 0
    found_tokens: int = 0
    # Those that lack any span or token.
    missing_traces: list[str] = field(default_factory=list)
    missing_spans: int = 0
    changed_spans: int = 0
    missing_dates: list[str] = field(default_factory=list)
    repaired_traces: int = 0
    advice: list[str] = field(default_factory=list)
    exit_code: int = 0

    def add(self, results: Sequence[Result], backend: Backend) -> None:
        """Take in the results, oldest first."""
        lacking = [result for result in results if not result.sound]
        receipts = [receipt for result in lacking for receipt in result.receipts]
        self.checked_traces = sum(len(result.receipts) for result in results)
        self.checked_spans = sum(result.spans for result in results)
        self.tokens = sum(result.tokens for result in results)
        self.found_tokens = sum(result.found_tokens for result in results)
        self.missing_traces = [receipt.trace.hex() for receipt in receipts]
        self.missing_spans = sum(len(result.missing_spans) for result in results)
        self.changed_spans = sum(result.changed_spans for result in results)
        days = {f"{to_datetime(one.start):%Y-%m-%d}" for one in receipts if one.start}
        self.missing_dates = sorted(days)
        self.exit_code = int(bool(lacking))
        self.advice = list(_advice(results, backend))

    @property
    def dates(self) -> str:
        days = self.missing_dates
        if len(days) > _LISTED:
            return f"{days[0]} to {days[-1]} ({len(days):,} days)"
        return ", ".join(days) or "dates that the ledger does not have"


def _advice(results: Sequence[Result], backend: Backend) -> Iterator[str]:
    sound = [result.sound for result in results]
    if any(result.changed_spans for result in results):
        yield f"{backend.title} has some spans with other tokens. Sending cannot change those."
    if any(result.lacking for result in results):
        if not any(result.present for result in results):
            yield "Nothing was found, as after a restart without storage, or in another project."
        elif sound == sorted(sound) and any(sound):
            yield "Only the oldest work is missing, which points to how long data are kept."
        yield backend.losing
    if any(result.found_tokens > result.tokens and not result.spans for result in results):
        yield (
            f"{backend.title} has more tokens than this ledger sent, as when other machines send "
            "under the same user. Those could hide a loss."
        )

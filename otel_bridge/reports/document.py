"""A report before it has a format: figures and tables of plain values.

None always means that the logs do not give the value. The keys are those of the JSON output.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, tzinfo
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from msgspec import Struct

Numeric: TypeAlias = Literal["count", "tokens", "estimate", "number", "rate", "ms", "usd", "varies"]
Unit: TypeAlias = (
    Literal["name", "prose", "names", "status", "time", "trace", "traces", "session"] | Numeric
)
Row: TypeAlias = dict[str, Any]

NUMERIC = frozenset(get_args(Numeric))


class Column(NamedTuple):
    """A value that people are shown. With the unit "varies", each row names its own."""

    key: str
    title: str
    unit: Unit = "count"
    # An optional column goes unmentioned when every row is empty or 0; `absent` is for a value
    # that is missing for a reason other than the logs.
    optional: bool = False
    absent: str | None = None
    # Our own sentences are never cut short, as text from a log is.
    whole: bool = False


TOKENS, COST = (
    Column("tokens", "Tokens", "tokens"),
    Column("estimated_cost_usd", "Est. cost", "usd"),
)
ESTIMATE = Column("estimated_tokens", "Est. tokens", "estimate", optional=True)
UNKNOWN = Column("unknown", "No outcome", optional=True)
TRACE, WHEN = Column("trace_id", "Trace", "trace"), Column("time", "When", "time")


class Figures(Struct):
    """Single values. `values` may hold more than `columns` shows."""

    key: str
    title: str
    columns: Sequence[Column]
    values: Row
    note: str = ""

    @property
    def recorded(self) -> bool:
        """A zero alone tells nothing."""
        return any(self.values.values())


class Table(Struct):
    """Rows, the most telling first. No rows means none happened; None, that the logs cannot say."""

    key: str
    title: str
    columns: Sequence[Column]
    rows: list[Row] | None
    note: str = ""
    # No more rows than this are shown to people. With 0 the table is only for JSON and CSV.
    most: int | None = None


Section: TypeAlias = Figures | Table


class Report(Struct):
    """The first section holds the headline figures."""

    kind: str
    title: str
    first_day: str | None
    last_day: str | None
    sections: list[Section]
    remarks: list[str] = []
    # Of its days. Times are held in UTC, and shown to people in this zone.
    zone: tzinfo = UTC

    @property
    def period(self) -> str:
        if not self.first_day:
            first = self.sections[0]
            undated = isinstance(first, Figures) and first.values.get("tasks")
            return "No dated tasks" if undated else "No tasks"
        days = dict.fromkeys((self.first_day, str(self.last_day)))
        return f"{' to '.join(days)} ({self.zone})"

    def to_dict(self) -> Mapping[str, Any]:
        head = {"kind": self.kind, "first_day": self.first_day, "last_day": self.last_day}
        body = {s.key: s.values if isinstance(s, Figures) else s.rows for s in self.sections}
        return head | body | {"timezone": str(self.zone), "remarks": self.remarks}

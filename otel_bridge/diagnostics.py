"""What a run could not use, or had to assume."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

from otel_bridge.privacy.masking import mask

# Enough to find the damage; the count stays exact beyond it.
MAX_PROBLEMS = 100
_MAX_REASONS = 100
_masked = lru_cache(maxsize=_MAX_REASONS)(mask)
# One wording for every source, so that their counts add up on one line.
COPIES = "copies of records already read"
# Ends a remark on a format with no clock. Reports leave those out, as they mark such times anyway
# and must read the same once the logs are gone.
NO_CLOCK = "Only the order of its records is known."


@dataclass(frozen=True, slots=True)
class Problem:
    """A record or file that could not be read. `line` is 0 for a whole file."""

    file: str
    line: int
    cause: str

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return f"{where}: {self.cause}"


@dataclass(slots=True)
class Diagnostics:
    """Keeps accidental losses, deliberate skips and assumptions apart."""

    unreadable: int = 0
    problems: list[Problem] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    remarks: set[str] = field(default_factory=set)
    # Cut-off last lines, by file. They are damage only once nobody is writing any more.
    torn: dict[str, int] = field(default_factory=dict)

    def bad(self, file: str, line: int, cause: str) -> None:
        """Count something unreadable. The cause must not quote prompts or other content."""
        self.unreadable += 1
        if len(self.problems) < MAX_PROBLEMS:
            self.problems.append(Problem(file, line, mask(cause)))

    def skip(self, reason: str, count: int = 1) -> None:
        """Count records left out on purpose, under a plural phrase: "repeated rows"."""
        # Reasons can name a record type, and a damaged log has any number of those.
        if count and reason not in self.skipped:
            many = len(self.skipped) >= _MAX_REASONS
            reason = "records of other kinds" if many else _masked(reason)
        if count:
            self.skipped[reason] += count

    def remark(self, sentence: str) -> None:
        """State an assumption, once."""
        self.remarks.add(sentence)

    def count_torn_lines(self) -> None:
        for file, line in self.torn.items():
            self.bad(file, line, "the last line is cut off")
        self.torn.clear()

    def merge(self, other: "Diagnostics") -> None:
        self.unreadable += other.unreadable
        self.problems += other.problems[: MAX_PROBLEMS - len(self.problems)]
        for reason, count in other.skipped.items():
            self.skip(reason, count)
        self.remarks |= other.remarks

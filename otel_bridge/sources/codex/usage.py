"""The tokens of each response, from running totals that repeat, restart, interleave and lag."""

from operator import sub

from msgspec.structs import astuple

from otel_bridge.model import Usage
from otel_bridge.readers.usage import cache_included
from otel_bridge.sources.codex.records import Info, Tokens

NOTHING = Tokens(0, 0)


def minus(total: Tokens, part: Tokens) -> Tokens | None:
    rest = list(map(sub, astuple(total), astuple(part)))
    return Tokens(*rest) if min(rest) >= 0 else None


def as_usage(tokens: Tokens) -> Usage:
    given, output = tokens.input_tokens, tokens.output_tokens
    read = min(tokens.cached_input_tokens, given)
    write = min(tokens.cache_write_input_tokens, given - read)
    return cache_included(given, read, write, output, min(tokens.reasoning_output_tokens, output))


def run_name(thread: str, total: Tokens | None) -> str:
    """All that a rollout and a stream both know of a turn: the total after it, if it succeeded."""
    return f"codex:{thread}:{total.input_tokens if total else ''}"


class Meter:
    """Follows the running totals of one rollout, which may hold several.

    A count states its own response and the total after it, and so also the total before it.
    That links it to the count that it follows, in whatever order the two were written.
    """

    def __init__(self) -> None:
        self.totals = {NOTHING}
        self.previous: Tokens | None = None
        self._previous_last: Tokens | None = None
        # For the newest total of each chain of counts: its rate limit, and where its input began.
        self._chains: dict[Tokens, tuple[str | None, int]] = {}
        # Totals that were taken for stale, each with the total before it.
        self._stale: dict[Tokens | None, Tokens | None] = {}

    def rise(self, info: Info, limit: str | None, first: bool, lost: bool) -> Tokens | None:
        """What a count adds, or None if it adds nothing.

        Only the `first` count of a turn can restart the total. If a line was `lost` since the
        count before, a jump in the total is that line's tokens.
        """
        total, last, previous = info.total_token_usage, info.last_token_usage, self.previous
        if total is None:
            repeated, self._previous_last = last == self._previous_last, last
            if repeated or last in (None, NOTHING):
                return None
            self.previous = None  # The next rise will hold this response too.
            return last
        # A total that equals its last response has restarted, and may well look like an old one.
        if total == previous or (total in self.totals and not (first and total == last)):
            return None
        rise = minus(total, previous) if previous and (lost or not last) else None
        last = last or rise or (total if first or not previous else None)
        if last is None:
            return None
        before = minus(total, last)
        self.totals.add(total)
        if stale := self._stale.pop(before, None):
            last = minus(total, stale) or last  # It goes on, so it was another running total.
        elif before not in self.totals:
            if any(
                limit == its_limit and began < total.input_tokens < newest.input_tokens
                for newest, (its_limit, began) in self._chains.items()
            ):
                self._stale[total] = before
                return None
            if lost and rise and rise.input_tokens > last.input_tokens:
                last = rise
        chain = self._chains.pop(before, None) if before else None
        self._chains[total] = chain or (limit, total.input_tokens - last.input_tokens)
        self.previous = total
        return last if last.input_tokens or last.output_tokens else None

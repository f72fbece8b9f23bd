"""The tokens of each response, from running totals that repeat, restart and skip."""

from msgspec.structs import astuple

from otel_bridge.model import Usage
from otel_bridge.sources.codex.records import Info, Tokens

_NOTHING = Tokens(0, 0)


def _minus(total: Tokens, part: Tokens) -> Tokens | None:
    rest = [whole - some for whole, some in zip(astuple(total), astuple(part), strict=True)]
    return Tokens(*rest) if min(rest) >= 0 else None


def as_usage(tokens: Tokens) -> Usage:
    read = min(tokens.cached_input_tokens, tokens.input_tokens)
    write = min(tokens.cache_write_input_tokens, tokens.input_tokens - read)
    return Usage(
        uncached=tokens.input_tokens - read - write,
        cache_read=read,
        cache_write=write,
        output=tokens.output_tokens,
        reasoning=min(tokens.reasoning_output_tokens, tokens.output_tokens),
    )


class Meter:
    """Follows the running total of one rollout."""

    def __init__(self) -> None:
        self.totals: set[Tokens] = set()
        self._previous: Tokens | None = None
        self._previous_last: Tokens | None = None

    def rise(self, info: Info, trust_gap: bool) -> Tokens | None:
        """What a count adds, or None if it adds nothing.

        A total that rose by more than the last response means that a count was lost, or that
        the total was inherited. With `trust_gap` it is the former, and the whole rise is given.
        """
        total, last = info.total_token_usage, info.last_token_usage
        if total is None:
            repeated, self._previous_last = last == self._previous_last, last
            if repeated or last in (None, _NOTHING):
                return None
            self._previous = None  # The next rise will hold this response too.
            return last
        previous = self._previous
        # A total that equals its last response has restarted, and may well look like an old one.
        if total == previous or (total in self.totals and total != last):
            return None
        self._previous = total
        self.totals.add(total)
        rise = _minus(total, previous) if previous else None
        if last is None:
            last = rise or total
        elif trust_gap and total != last and rise and rise.input_tokens > last.input_tokens:
            # Two processes on one thread each carry on from a total that was seen before.
            last = last if _minus(total, last) in self.totals else rise
        return last if last.input_tokens or last.output_tokens else None

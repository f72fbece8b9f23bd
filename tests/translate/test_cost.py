from datetime import UTC, datetime

import genai_prices
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_bridge.analysis.cost import ANY_DAY, EXTRACT, Extract, cost
from otel_bridge.analysis.prices import listed_rates
from otel_bridge.inputs.times import nanoseconds
from otel_bridge.model import Usage
from tests.support.run import replayed
from tests.support.transcripts import Transcript

MODELS = (
    "claude-sonnet-4-5-20250929",
    "claude-opus-4-6",
    "claude-haiku-4-5",
    "gpt-5.4",
    "o3",
    "deepseek-chat",
    "gemini-2.5-pro",
)
COUNTS = st.integers(0, 150_000)


@given(
    st.sampled_from(MODELS),
    st.tuples(*[COUNTS] * 5),
    st.datetimes(datetime(2025, 1, 1), datetime(2027, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
)
def test_equals_the_library(model, counts, when):
    """Across long-context tiers, price changes and off-peak hours."""
    uncached, read, short, long, output = counts
    usage = Usage(uncached, read, short + long, output, long)
    theirs = genai_prices.Usage(
        input_tokens=usage.input,
        cache_read_tokens=read,
        cache_write_tokens=short + long,
        cache_write_1h_tokens=long,
        output_tokens=output,
    )

    expected = genai_prices.calc_price(theirs, model, genai_request_timestamp=when).total_price

    assert cost(model, usage, nanoseconds(when)) == pytest.approx(float(expected), abs=1e-9)


def test_unknown_model(logs):
    """It gets no cost, and is named."""
    Transcript().user().answer(model="home-made-7b").save(logs)

    run = replayed(logs)

    assert run.summary["unpriced_models"] == ["home-made-7b"]
    assert "cost" not in run.text


def test_extract_equals_the_library():
    """For each name in it, at each change of price and at its last moment."""
    past = msgspec.json.decode(EXTRACT.read_bytes(), type=Extract)

    assert "claude-sonnet-4-2025" + ANY_DAY in past.models
    for name, changes in past.models.items():
        asked = name.replace(ANY_DAY, "1231")
        assert [listed_rates(asked, since) for since, _ in changes] == [r for _, r in changes]
        in_force = next(rates for since, rates in changes if since < past.until)
        assert listed_rates(asked, past.until - 1) == in_force

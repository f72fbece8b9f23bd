import pickle
import subprocess
import sys
import tomllib
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_bridge import Recorder
from otel_bridge.analysis.prices import PriceList, lines_to_paste
from otel_bridge.analysis.providers import provider_name
from otel_bridge.errors import SettingsError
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
SEPTEMBER = nanoseconds(datetime(2026, 9, 8, tzinfo=UTC))
DECEMBER = datetime(2026, 12, 20, tzinfo=UTC)
# Small enough for no long-prompt rate. A tenth of a million, so a cost is a tenth of the rate.
INPUT = 100_000


def rate(model, config="", provider=None, **usage):
    """Dollars per million uncached input tokens."""
    prices = PriceList(tomllib.loads(config).get("prices", {}))
    dollars = prices.cost(model, Usage(INPUT, **usage), SEPTEMBER, provider)
    return dollars and round(dollars * 10, 6)


@given(
    st.sampled_from(MODELS),
    st.tuples(*[COUNTS] * 5),
    st.datetimes(datetime(2025, 1, 1), datetime(2028, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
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

    assert PriceList().cost(model, usage, nanoseconds(when)) == pytest.approx(
        float(expected), abs=1e-9
    )


@pytest.mark.parametrize(
    ("seller", "tier"), [("anthropic", ""), ("google", ""), ("openai", ""), ("openai", "priority")]
)
def test_every_model_of_the_large_providers(seller, tier):
    """Each has the library's price, although the library's own classes never read the data."""
    theirs = genai_prices.Usage(input_tokens=3000, cache_read_tokens=1000, output_tokens=500)
    listed = next(provider for provider in providers if provider.id == seller)
    expected = {
        model.id: float(
            genai_prices.calc_price(
                theirs,
                model.id,
                provider_id=seller,
                genai_request_timestamp=DECEMBER,
                price_context={"service_tier": tier},
            ).total_price
        )
        for model in listed.models
        if model.is_match(model.id)
    }

    usage, prices = Usage(2000, 1000, 0, 500, tier=tier), PriceList()
    found = {name: prices.cost(name, usage, nanoseconds(DECEMBER), seller) for name in expected}

    assert len(found) > 15
    assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("model", "logged", "provider", "dollars"),
    [
        ("global.anthropic.claude-opus-4-5-20251101-v1:0", "anthropic", "aws.bedrock", 5),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, "aws.bedrock", 3.3),
        ("anthropic.claude-opus-4-7", None, "aws.bedrock", 5.5),
        ("arn:aws:bedrock:x:1:profile/eu.anthropic.claude-opus-4-6-v1", None, "aws.bedrock", 5.5),
        ("openai.gpt-5.4", None, "aws.bedrock", 2.75),
        ("claude-opus-4-6", "amazon-bedrock", "aws.bedrock", 5),
        ("claude-opus-4@20250514", "anthropic", "gcp.vertex_ai", 15),
        ("vertex_ai/claude-sonnet-4-6", None, "gcp.vertex_ai", 3),
        ("gpt-5.4", "azure", "azure.ai.openai", 2.5),
        ("azure/gpt-5.4", None, "azure.ai.openai", 2.5),
        ("anthropic/claude-4.5-sonnet-20250929", None, "anthropic", 3),
        ("claude-haiku-4.5", "github-copilot", "github-copilot", 1),
        ("claude-opus-4-6[1m]", "firstParty", "anthropic", 5),
        ("claude-opus-4-6", "my-relay", "my-relay", 5),
        ("codex-mini-latest", "openai-codex", "openai", 1.5),
        ("models/gemini-2.5-flash", None, "gcp.gemini", 0.3),
        ("home-made-7b", None, None, None),
    ],
)
def test_names_of_clouds_and_gateways(model, logged, provider, dollars):
    """They get the seller's price and the conventions' provider name."""
    assert (provider_name(model, logged), rate(model, provider=logged)) == (provider, dollars)


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        ("claude-opus-5", {"tier": "fast"}, 10),
        ("claude-opus-4-6", {"tier": "fast"}, 30),
        ("anthropic/claude-opus-4.6-fast", {}, 30),
        ("claude-opus-5", {"tier": "batch"}, 2.5),
        ("claude-opus-5", {"tier": "standard", "region": "not_available"}, 5),
        ("claude-opus-5", {"tier": "fast", "region": "us"}, 11),
        ("claude-sonnet-4-5", {"region": "us"}, 3),
        ("us.anthropic.claude-opus-4-6-v1", {"region": "us"}, 5.5),
        ("claude-sonnet-4-6", {"region": "us", "web_searches": 3}, 3.3 + 0.3),
        ("gpt-5.5", {"tier": "priority"}, 12.5),
        ("gpt-5.5", {"tier": "flex"}, 2.5),
    ],
)
def test_tiers_regions_and_searches(model, usage, dollars):
    """Each changes the price, also before the day on which the library first listed the tier."""
    assert rate(model, **usage) == pytest.approx(dollars)


def test_whole_run_is_no_long_prompt():
    """A million tokens over many calls are priced at the base rate."""
    costs = [
        PriceList().cost("gpt-5.4", Usage(10**6, whole_run=whole), SEPTEMBER)
        for whole in (True, False)
    ]

    assert costs == [2.5, 5]


@pytest.mark.parametrize(
    ("config", "model", "dollars"),
    [
        ('[prices."Mine"]\ninput = 2\noutput = 4', "mine", 2),
        ("[prices.models.mine]\ninput_per_million = 2\noutput_mtok = 4", "ollama/mine", 2),
        ("[prices.mine]\ninputCostPerToken = 2e-6\noutput_cost_per_token = 4e-6", "mine", 2),
        ("[prices.gpt-5.4]\ninput = 2", "gpt-5.4-2026-03-05", 2),
        ("[prices.gpt-5.4]\ninput = 2", "gpt-5.4-mini", 0.75),
        ('[prices."local-*"]\ninput = 0\noutput = 0', "local-7b", 0),
        ('[prices.aliases]\nprod = "claude-opus-4-6"', "prod", 5),
        ('[prices]\nprod = "mine"\nmine = { input = 2, output = 4 }', "prod", 2),
        ("[prices]\ndiscount = 0.2", "claude-opus-4-6", 4),
        ('[prices]\ndiscount = "20%"\nmine = { input = 2, output = 4 }', "mine", 1.6),
        ('[prices]\ndiscount = 0.2\n"claude-*" = { discount = 0.5 }', "claude-opus-4-6", 2.5),
    ],
)
def test_the_users_table(config, model, dollars):
    """It sets rates, aliases and discounts, in our words or another tool's."""
    assert rate(model, config) == dollars


def test_own_rates_keep_the_rest_of_the_list():
    """A rate that is left out stays as listed, and fast mode still doubles the price."""
    config = "[prices.claude-opus-5]\ninput = 4"

    assert rate("claude-opus-5", config, output=INPUT, tier="fast") == 2 * (4 + 25)


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ({"mine": {"inptu": 1}}, '"mine".inptu'),
        ({"mine": {"input": -1, "output": 1}}, '"mine".input'),
        ({"mine": {"input": float("nan"), "output": 1}}, '"mine".input'),
        ({"mine": {"input": "3", "output": 1}}, '"mine".input'),
        ({"mine": {"input": 1}}, "both input and output"),
        ({"mine": 3}, "mine"),
        ({"mine": "no-such-model"}, "no-such-model"),
        ({"a": "b", "b": "a"}, "a -> b -> a"),
        ({"discount": 15}, "discount"),
    ],
)
def test_wrong_table(table, named):
    """The message names the key."""
    with pytest.raises(SettingsError, match=named):
        PriceList(table)


def test_fingerprint():
    """It survives pickling, and changes with the table."""
    tables = ({}, {"discount": 0.1}, {"o3": {"input": 1}}, {"o3": {"input": 2}})

    lists = [PriceList(table) for table in tables]

    assert len({each.fingerprint for each in lists}) == len(tables)
    assert pickle.loads(pickle.dumps(lists[2])).fingerprint == lists[2].fingerprint


def test_pasted_lines_give_a_price():
    """Whatever the model is called."""
    models = ["home-made-7.1b", 'a"]\n\x1b[2J\x7f', "[x]/模型"]

    lines = lines_to_paste(models)

    assert "\x1b" not in lines
    assert [rate(model, lines.replace("= 0.0", "= 2")) for model in models] == [2, 2, 2]


def test_unknown_model(logs):
    """It gets no cost, and is named."""
    Transcript().user().answer(model="home-made-7b").save(logs)

    run = replayed(logs)

    assert run.summary["unpriced_models"] == ["home-made-7b"]
    assert "cost" not in run.text


def test_config_prices_a_replay_and_a_recorder(logs, tmp_path, monkeypatch):
    """Both read the same table."""
    Transcript().user().answer(model="home-made-7b").save(logs)
    (tmp_path / "otel-bridge.toml").write_text("[prices.home-made-7b]\ninput = 1\noutput = 2")
    monkeypatch.chdir(tmp_path)
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))

    run = replayed(logs)
    Recorder(provider).usage("home-made-7b", input_tokens=10**6, output_tokens=10**6)

    assert run.summary["unpriced_models"] == [] and run.summary["cost_usd"] > 0
    assert spans.get_finished_spans()[0].attributes["agentic.cost.usd"] == 3


def price_in_new_processes(count=1):
    program = (
        "import sys; from otel_bridge.analysis.prices import PriceList, Usage;"
        f"print(PriceList().cost('claude-opus-5', Usage(10**6), {SEPTEMBER}),"
        "'genai_prices' in sys.modules or 'pydantic' in sys.modules)"
    )
    command = [sys.executable, "-c", program]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(count)]
    return {process.communicate()[0].strip() for process in started}


@pytest.fixture
def cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_cache_is_made_once(cache_home):
    """Processes that start together leave one private file, which spares later ones the import."""
    first = price_in_new_processes(3)
    [path] = cache_home.glob("*/*")
    made = path.stat()

    assert "5.0 True" in first
    assert first <= {"5.0 True", "5.0 False"}
    assert price_in_new_processes() == {"5.0 False"}
    assert genai_prices.__version__ in path.name
    assert (made.st_mode & 0o777, made.st_ino) == (0o600, path.stat().st_ino)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data.replace(b":5", b":7")])
def test_damaged_cache(cache_home, damage):
    """It is made again, even if it still reads as JSON."""
    price_in_new_processes()
    [path] = cache_home.glob("*/*")
    whole = path.read_bytes()
    path.write_bytes(damage(whole))

    assert price_in_new_processes() == {"5.0 True"}
    assert path.read_bytes() == whole


def test_cache_cannot_be_written(cache_home):
    """Prices are right without it."""
    cache_home.write_text("a file where the folder should be")

    assert price_in_new_processes() == {"5.0 True"}


@pytest.mark.parametrize(
    ("logged", "listed"),
    [
        ("claude-sonnet-4-5-20250929:1m", "claude-sonnet-4-5"),
        ("anthropic/claude-sonnet-4.5:1m", "claude-sonnet-4-5"),
        ("claude-opus-4-6:1m:fast", "claude-opus-4-6-fast"),
        ("claude-opus-41", "claude-opus-4-1"),
    ],
)
def test_names_that_editors_give(logged, listed):
    """Cline's mark for a long context is not the size of a local model."""
    usage = Usage(uncached=1000, output=1000)

    assert (
        PriceList().cost(logged, usage, SEPTEMBER) == PriceList().cost(listed, usage, SEPTEMBER) > 0
    )


@pytest.mark.parametrize(
    ("model", "provider", "charged"),
    [
        ("qwen3-coder-plus", None, True),
        ("qwen3-coder-flash", "openai", True),
        ("qwen3.6-plus", None, True),
        ("qwen3.5-plus", None, True),
        ("qwen3-max-2026-01-23", None, True),
        ("mimo-v2.5-pro", "xiaomi", True),
        ("mai-code-1.1-flash", None, True),
        ("gpt-5.4", "local", True),
        ("deepseek-r1:14b", "ollama", False),
        ("deepseek-r1:14b", None, False),
        ("gemma3:270m", None, False),
        ("openai/gpt-oss-20b", "lmstudio", False),
        ("openai/gpt-oss-20b", "openrouter", True),
        ("deepseek-v4-flash-free", "opencode", False),
        ("qwen/qwen3-coder:free", "openrouter", False),
    ],
)
def test_who_served_the_call(model, provider, charged):
    """Qwen's bare names have a price, and local and free models cost nothing."""
    cost = PriceList().cost(model, Usage(uncached=1000, output=1000), SEPTEMBER, provider)

    assert cost > 0 if charged else cost == 0


def test_names_that_change_the_price():
    """A name may ask for the faster tier, and a plan has its seller's prices."""
    usage, cost = Usage(uncached=1000, output=1000), PriceList().cost
    fast = Usage(uncached=1000, output=1000, tier="priority")

    assert cost("gpt-5.4-fast", usage, SEPTEMBER) == cost("gpt-5.4", fast, SEPTEMBER)
    assert cost("glm-5", usage, SEPTEMBER, "zai-coding-plan") == cost(
        "glm-5", usage, SEPTEMBER, "zai"
    )

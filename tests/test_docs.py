import re

import pytest

from otel_bridge.inputs import limits
from otel_bridge.sources import names
from tests.support.data import ROOT
from tests.support.run import replayed

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    """Each link within the project names a file, and a heading in it, that exist."""
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page

        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


def test_the_guide_shows_the_example_as_it_is():
    """Each piece of the reader in the guide is in the plug-in that the tests install."""
    guide = (ROOT / "docs/guides/adding-a-source.md").read_text()
    example = (ROOT / "docs/examples/plugin/otel_bridge_acme.py").read_text()

    pieces = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)

    assert pieces
    assert [piece for piece in pieces if piece not in example] == []


def test_every_source_is_in_the_table():
    """The table of what each agent can tell leaves none out."""
    page = (ROOT / "docs/sources.md").read_text()

    assert [name for name in names() if f", `{name}` |" not in page] == []


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.startswith("MAX_")])
def test_limits_are_stated(name):
    """The manual gives each limit on a record with its present value."""
    page, value = (ROOT / "docs/limits.md").read_text(), getattr(limits, name)

    assert any(
        form in page
        for form in (f" {value:,} ", f" {value / 2**20:g} MiB", f" {value / 2**10:g} KiB")
    )


def test_the_worked_example_is_what_happens(logs):
    """The architecture page's lines give the spans in its table."""
    page = (ROOT / "docs/architecture.md").read_text()
    (logs / "s1.jsonl").write_text(page.partition("```json\n")[2].partition("```")[0])

    spans = replayed(logs).spans

    assert len(spans) == page.count("| `claude:") == 4
    for span in spans:
        seconds, outcome = (span.end - span.start) // 10**9, span.attributes["agentic.outcome"]
        assert f"| `{span.id}` | `{span.name}` | {seconds} | {outcome} |" in page

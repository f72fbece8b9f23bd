import re
import shutil

import pytest

from otel_bridge.cli.demo import SAMPLE
from otel_bridge.inputs import limits
from otel_bridge.sources import names
from tests.support.data import ROOT
from tests.support.run import cli, replayed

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

    assert [name for name in names() if not re.search(rf"\), `{name}`(?: \||, and)", page)] == []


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


def shown_runs():
    """Each question in the README and the guides that reads the usual places, with its output."""
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))):
        for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL):
            for run in re.split(r"^\$ ", block, flags=re.MULTILINE):
                command, _, output = run.partition("\n")
                if re.match(r"otel-bridge (query|show|report) (?!archive)", command):
                    yield pytest.param(command.split()[1:], output, id=command)


@pytest.mark.parametrize(("arguments", "output"), list(shown_runs()))
def test_the_output_shown_is_real(home, arguments, output):
    """With the demo's sample in the usual places, the command prints each line that is shown."""
    shutil.copytree(SAMPLE / "transcripts", home / ".claude/projects/shop")
    shutil.copytree(SAMPLE / "ai-brain", home / "ai-brain")

    printed = words(cli(*arguments).stdout)

    shown = [words(line) for line in output.splitlines() if line != "..."]
    assert [line for line in shown if line not in printed] == []


def words(text):
    """Bars and spacing follow the terminal's width."""
    return " ".join(re.sub("[█░]", "", text).split())


def test_every_page_is_in_the_readme():
    """A reader can find each guide and reference page from the first page."""
    readme = (ROOT / "README.md").read_text()
    pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("docs/guides/*.md")]

    assert [p.name for p in pages if f"({p.relative_to(ROOT).as_posix()})" not in readme] == []

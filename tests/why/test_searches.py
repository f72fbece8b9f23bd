import re
import shlex

from tests.backends.jaeger import Jaeger
from tests.support.data import ROOT, SAMPLES, corpus
from tests.support.run import replayed
from tests.support.transcripts import Transcript
from tests.why.test_actions import hooked
from tests.why.test_risks import risky_session

SHIPPED = ROOT / "collector-config/backends/jaeger.yaml"


def has(span, name, value):
    holders = (span, *span.events)
    return any(str(holder.attributes.get(name)).lower() == value.lower() for holder in holders)


def test_the_guides_searches_on_badger(logs, tmp_path):
    """Each finds exactly the traces in which one span has all of its tags."""
    page = (ROOT / "docs/guides/sre.md").read_text()
    searches = re.findall(r"^\| [^|]+ \| `([^`]+=[^`]+)` \|", page, re.MULTILINE)
    hooked(("success", 20_000), session=Transcript("s2")).save(risky_session(logs))
    paths = corpus("claude-code"), corpus("codex"), SAMPLES, logs

    with Jaeger(tmp_path / "jaeger", SHIPPED) as jaeger:
        spans = replayed(*paths, "--endpoint", jaeger.http_endpoint).spans
        services = {span.resource["service.name"] for span in spans}
        found = {}
        for search in searches:
            tags = dict(pair.split("=") for pair in shlex.split(search))
            found[search] = {trace for name in services for trace in jaeger.search(name, tags)}
            matching = {s.trace for s in spans if all(has(s, *tag) for tag in tags.items())}
            assert found[search] == matching != set(), search

    assert len(searches) > 20
    assert found[searches[0]] == {span.trace for span in spans if span.error and not span.parent}

"""Sources that other packages add."""

import json
import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

from otel_bridge import readers, sources
from otel_bridge.history.redaction import privacy_at
from otel_bridge.sources import declared
from tests.sources.plugins import SAMPLE, acme
from tests.support.data import SAMPLES
from tests.support.otlp import spans_in, totals
from tests.support.run import cli, replayed

ACME_TOTALS = (6, 3, 2380, 0, 5400, 300)
OPENING = "from pathlib import Path\nfrom otel_bridge.readers import *\n"


def other(name="other", places="[]", recognise="None", more=""):
    return OPENING + (
        f"SOURCE = Source(name={name!r}, usual_places=lambda *_: {places},"
        f" recognise=lambda head: {recognise}, read=lambda *_: iter(()), {more})"
    )


def test_the_public_interface_is_there():
    """Every name that otel_bridge.readers lists can be imported from it."""
    assert [name for name in readers.__all__ if not hasattr(readers, name)] == []


def test_found_in_its_usual_place(install, home):
    """With no path, the example's logs are read and its own attribute leaves."""
    install(acme())
    shutil.copytree(SAMPLE, home / ".acme/sessions")

    run = replayed()

    assert totals(run.spans) == ACME_TOTALS
    assert {span.attributes.get("acme.mode") for span in run.spans} == {None, "careful", "bold"}


@pytest.mark.parametrize(("content", "leaves"), [("none", False), ("audit", True)])
def test_its_levels_drive_privacy(install, content, leaves):
    """An event and an attribute that are declared at audit leave from that level."""
    install(acme())

    text = replayed(SAMPLE, "--content", content).text

    assert ("Prices are rounded" in text, '"acme.note"' in text) == (leaves, leaves)


def test_a_spawned_worker_knows_its_attributes(install):
    """A process that has imported nothing but the privacy filter still finds the declarations."""
    install(acme())
    given = {"acme.mode": "bold", "acme.note.text": "kept in", "acme.undeclared": "kept in"}

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        kept = pool.submit(_filtered, given).result()

    assert kept == {"acme.mode": "bold"}


def _filtered(given):
    return privacy_at("none").attributes(given)


def test_files_seen_before_are_offered_to_it(install, tmp_path):
    """Logs that were no logs before it was installed are read on the next run."""
    cli("replay", SAMPLE, "--out", tmp_path / "out")
    install(acme())

    cli("replay", SAMPLE, "--out", tmp_path / "out")

    assert totals(spans_in(tmp_path / "out")) == ACME_TOTALS


def test_the_signature_follows_every_change(install):
    """Installing, upgrading, a new reader version and breaking each give another signature."""
    seen = [sources.signature()]
    for code, version in (
        (acme(), "1.0"),
        (acme(), "1.1"),
        (acme('name="acme",', 'name="acme", version="2",'), "1.1"),
        ("raise OSError", "1.1"),
    ):
        install(code, version=version)
        seen.append(sources.signature())

    assert len(set(seen)) == 5


BROKEN = {
    "import": ("import no_such_module", "No module named 'no_such_module'"),
    "exit": ("raise SystemExit(3)", "SystemExit"),
    "no source": ("SOURCE = 5", "not a Source"),
    "our name": (other("codex"), "a source called codex already"),
    "another's name": (other("acme"), "a source called acme already"),
    "bad name": (other("a,b"), "not one word"),
    "usual places": (other(places="1 / 0"), "usual_places (ZeroDivisionError"),
    "recognise": (other(recognise="1 / 0"), "recognise (ZeroDivisionError"),
    "no label": (other(recognise="True"), "recognise (TypeError"),
    "bad level": (other(more="attributes=[Attribute('o.a', 'int', '', 'secret')]"), "o.a"),
    "our prefix": (other(more="attributes=[Attribute('agentic.*', 'any', '')]"), "not its own"),
    "raises ours": (
        other(more="attributes=[Attribute('session.id', 'string', '', 'full')]"),
        "session.id",
    ),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_one_is_named(install, fault):
    """The run says which plug-in failed and why, and the other sources go on."""
    code, cause = BROKEN[fault]
    install(acme())
    install(code, "other")

    run = replayed(SAMPLE)

    assert (run.exit_code, totals(run.spans)) == (0, ACME_TOTALS)
    assert [said for said in run.summary["remarks"] if "plug-in other" in said and cause in said]


def test_doctor_names_one_that_did_not_load(install):
    """Its package and the cause are shown."""
    install("import no_such_module")

    shown = " ".join(cli("doctor").output.split())

    assert "plug-in acme (plugin-acme 1.0) did not load: ModuleNotFoundError" in shown


def test_one_that_fails_in_read_is_named(install):
    """The other sources' logs still go through."""
    install(acme("    return builder.tasks()", "    return 1 / 0"))

    result = cli("replay", SAMPLE, SAMPLES / "observe", "--dry-run", "--json")

    summary = json.loads(result.stdout)
    assert summary["traces"] == 4
    assert "acme" in summary["problems"][0]["cause"]


def test_it_cannot_lower_our_levels(install):
    """Prompts stay in, the plug-in still works, and the attempt is named."""
    install(acme("attributes=(", "attributes=(Attribute('input.value', 'string', ''),"))

    run = replayed(SAMPLE)

    assert totals(run.spans) == ACME_TOTALS
    assert "basket test" not in run.text
    assert declared("input.value").content == "full"
    assert "cannot lower input.value" in sources.failures()[0]


def test_a_greedy_one_hides_nobody(install):
    """One that is certain of every file gets none that another source claims, however weakly."""
    install(acme())
    paths = SAMPLE, SAMPLES / "harness", SAMPLES / "project-init/transcripts"
    expected = replayed(*paths).spans
    install(other("aaa", recognise="Label(('all',), confidence='certain')"), "aaa")

    spans = replayed(*paths).spans

    assert len(spans) > 20
    assert spans == expected


def test_a_fork_can_outrank_its_original(install):
    """A plug-in that is certain of a file takes it from a source that finds it likely."""
    marked = "Label(('x',), confidence='certain') if b'4cdd2055' in head.data else None"
    install(other(recognise=marked), "other")

    run = replayed(SAMPLES / "project-init/transcripts")

    assert (run.summary["files"], run.spans) == (1, [])


def test_reports_use_what_it_records(install):
    """A task with no tool call has 0 if the source records tools, and otherwise no count."""
    counts = []
    for code in (acme(), acme('records=("tools",),', "")):
        install(code)
        answer = json.loads(cli("query", SAMPLE / "s2.jsonl", "--json").stdout)
        counts.append(answer["tasks"][0]["tool_calls"])

    assert counts == [0, None]

import pytest

from otel_bridge.pipeline import watch
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.workspace import workspace
from otel_bridge.settings import resolve
from tests.support.transcripts import Transcript


@pytest.fixture(params=["named", "usual"])
def watched(request, home, monkeypatch):
    """Two sessions that have both grown since the first pass, and a way to report changes."""
    folder, reports = home / ".claude/projects/-shop", []
    sessions = [Transcript(name).turn() for name in ("one", "two")]
    for session in sessions:
        session.save(folder)
    monkeypatch.setattr(watch, "_changes", lambda *_: iter(reports.pop, "never"))
    paths = [folder] if request.param == "named" else None
    with workspace(paths, resolve({"out": "out"}), Controls()) as work:
        passes = watch.follow(work)
        assert next(passes).traces == 2

        def report(changed):
            reports.append(changed and set(map(str, changed)))
            summary = next(passes)
            return summary.files, summary.traces

        yield [session.turn().save(folder) for session in sessions], report


def test_only_the_reported_file_is_looked_at(watched):
    """The other is found by the next look at everything."""
    (one, _), report = watched

    assert [report([one]), report(None)] == [(2, 1), (2, 1)]


def test_new_file_sets_off_a_walk(watched):
    """Which finds all that has changed."""
    (one, _), report = watched

    new = Transcript("three").turn().save(one.parent)

    assert report([new]) == (3, 3)


def test_deleted_file_sets_off_a_walk(watched):
    """It is no longer counted."""
    (one, _), report = watched

    one.unlink()

    assert report([one]) == (1, 1)

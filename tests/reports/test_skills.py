import json
from datetime import date
from pathlib import Path

import pytest

from otel_bridge.reports.skill_files import SkillFiles
from tests.reports.work import agent, columns, event, report, task
from tests.support.data import SAMPLES
from tests.support.run import cli


def _run(skill, *below, **given):
    return task(0, 1, *below, name=skill, source="observe", skill__name=skill, **given)


def test_ranked_by_staleness_times_failure_rate():
    """A stale skill that sometimes fails outranks a fresh one that always does."""
    reviewed = {"stale": date(2026, 2, 7), "fresh": date(2026, 5, 8), "idle": date(2026, 5, 17)}
    runs = [agent("dev", 0, 1, skills__loaded=["stale"]) for _ in range(2)]
    work = task(0, 9, *runs, agent("tester", 0, 1), source="factory")
    files = SkillFiles(reviewed, {"tester": ["stale"], "dev": ["idle"]})
    failures = (_run(name, error="x") for name in ("stale", "kit:fresh", "unfiled"))

    result = report("skills", work, *failures, skill_files=files)

    assert columns(
        result["skills"], "skill", "runs", "failure_rate", "staleness_days", "priority"
    ) == [
        ("stale", 4, 0.25, 100, 25),
        ("kit:fresh", 1, 1, 10, 10),
        ("unfiled", 1, 1, None, None),
        ("idle", 0, None, 1, None),
    ]
    assert columns([result["summary"]], "skills", "runs", "failure_rate", "as_of") == [
        (4, 6, 0.5, "2026-05-18")
    ]


@pytest.mark.parametrize(
    ("passed", "revised", "rate", "status"),
    [(4, 6, 0.4, "alarm"), (5, 5, 0.5, "ok"), (0, 9, 0, "too few runs")],
)
def test_first_attempt_alarm(passed, revised, rate, status):
    """The alarm needs ten drafts that log the answer, and under half of them passing."""
    drafts = [_run("write", skill__first_attempt_pass=n < passed) for n in range(passed + revised)]

    result = report("skills", *drafts, _run("write"))

    rows = [result["summary"], *result["skills"]]
    assert columns(rows, "first_attempt_pass_rate", "first_attempt_status") == [(rate, status)] * 2


def test_flags_drift_and_revisions():
    """A flag is no run, a partial run is no failure, and drift is listed once it repeats."""
    flag = event("flag", skill__name="write", flag__kind="issue", flag__text="Too safe")
    partial = {"outcome": "unknown", "skill__outcome": "partial"}

    result = report(
        "skills",
        _run("write", skill__drift=["Same angle", "Once"], skill__revision_rounds=1, **partial),
        _run("write", skill__drift=["Same angle"], skill__revision_rounds=4, error="x"),
        _run("write", flag, task__type="skill_flag"),
    )

    keys = "runs", "failure_rate", "mean_revision_rounds", "last_run"
    assert columns(result["skills"], *keys) == [(2, 0.5, 2.5, "2026-05-18")]
    assert columns(result["flags"], "skill", "kind", "text") == [("write", "issue", "Too safe")]
    assert result["drift"] == [{"skill": "write", "sign": "Same angle", "runs": 2}]
    assert result["summary"]["flags"] == 1


def _file(path, front_matter):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"---\n{front_matter}\n---\nAn example:\n\n---\nlast_reviewed: 1999-01-01\n---\n"
    )


def test_skill_files_are_found():
    """Files come from --skills, the paths and ./.claude, and a bad date is named."""
    _file("kit/one/SKILL.md", "name: suggest-themes\nlast_reviewed: 2026-03-01")
    _file(".claude/skills/generate/SKILL.md", "metadata:\n  last_reviewed: 2026-03-30")
    _file("repo/skills/review.md", "last_reviewed: 2026-03-21")
    _file("repo/skills/odd/SKILL.md", "last_reviewed: soon")
    options = "--kind", "skills", "--skills", "kit", "--until", "2026-03-31", "--json"

    result = cli("report", SAMPLES / "observe", "repo", *options)

    assert columns(json.loads(result.stdout)["skills"], "skill", "staleness_days", "priority") == [
        ("suggest-themes", 30, 30),
        ("generate", 1, 0),
        ("review", 10, 0),
        ("odd", None, None),
    ]
    assert "odd/SKILL.md:2: last_reviewed" in result.stderr


def test_agent_files_name_skills():
    """Runs that list no skills take those of their agent's file."""
    _file(".claude/agents/ciso.md", "name: ciso\nskills: threats, secrets")

    result = cli("report", SAMPLES / "ai-brain", "--kind", "skills", "--json")

    rows = json.loads(result.stdout)["skills"]
    assert columns(rows, "skill", "runs") == [("secrets", 1), ("threats", 1)]

"""The health of skills: failures weighed by staleness, first-attempt passes, flags and drift."""

from collections import Counter
from collections.abc import Iterable
from datetime import date

from otel_bridge.analysis.figures import number, text, texts
from otel_bridge.inputs.times import day
from otel_bridge.reports.amounts import cited, dated, flag, grouped, mean, ratio
from otel_bridge.reports.document import TRACE, WHEN, Column, Figures, Row, Section, Table
from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.skill_files import SkillFiles
from otel_bridge.reports.work import Work
from otel_bridge.sources import installed

_ALARM_BELOW, _ALARM_AFTER = 0.5, 10
_SKILL = Column("skill", "Skill", "name")
_RUNS = Column("runs", "Runs")
_FAILURE_RATE = Column("failure_rate", "Failure rate", "rate")
_FIRST = Column("first_attempt_pass_rate", "First-attempt pass", "rate")
_ALARM = Column("first_attempt_status", "50% alarm", "status")
_HEALTH = (
    *(_SKILL, _RUNS, Column("failed", "Failed"), _FAILURE_RATE),
    Column("last_reviewed", "Last reviewed", "time"),
    Column("staleness_days", "Days stale"),
    Column("priority", "Priority", "number"),
    *(_FIRST, _ALARM),
    Column("mean_revision_rounds", "Revisions", "number"),
    Column("last_run", "Last run", "time"),
)
_SKILLS, _KIND = Column("skills", "Skills"), Column("kind", "Kind", "name")
_SUMMARY = (_SKILLS, _RUNS, _FAILURE_RATE, _FIRST, _ALARM, Column("flags", "Flags"))
_FLAGS = (TRACE, WHEN, _SKILL, _KIND, Column("text", "Text", "prose", optional=True))
_OF_FLAG = {"skill": "agentic.skill.name", "kind": "agentic.flag.kind", "text": "agentic.flag.text"}
_DRIFT = (_SKILL, Column("sign", "Sign", "prose"), _RUNS)
_ALARM_NOTE = "The alarm sounds when under 50% of 10 or more drafts pass at the first attempt."


def uses(work: Work, files: SkillFiles) -> list[Row]:
    """The logged uses, and those that an agent's file implies where its run lists none."""
    logged = work.select("x.id, x.name", "uses", "kind = 'skills'")
    used = work.db.function({use["id"] for use in logged}.__contains__)
    spans = {span["id"]: span for span in work.spans(f"(role = 'dispatch' OR {used}(x.id))")}
    return [spans[use["id"]] | {"skill": use["name"]} for use in logged] + [
        span | {"skill": skill, "implied": True}
        for span in spans.values()
        if span["role"] == "dispatch" and "agentic.skills.loaded" not in span["attributes"]
        for skill in files.of_agent.get(span["name"], ())
    ]


def figures(used: Iterable[Row]) -> Row:
    """A span that used several skills is one run."""
    runs = {run["id"]: run for run in used}.values()
    given = [run["attributes"] for run in runs]
    outcomes = Counter(
        "partial" if own.get("agentic.skill.outcome") == "partial" else run["outcome"]
        for run, own in zip(runs, given, strict=True)
    )
    judged = outcomes["success"] + outcomes["partial"] + outcomes["failed"]
    passes = [flag(own, "agentic.skill.first_attempt_pass") for own in given]
    drafts, rate, status = len(passes) - passes.count(None), mean(passes), None
    if rate is not None:
        alarm = "alarm" if rate < _ALARM_BELOW else "ok"
        status = alarm if drafts >= _ALARM_AFTER else "too few runs"
    last = max((run["start"] for run in runs if dated(run["start"])), default=0)
    return {
        "runs": len(runs),
        "failed": outcomes["failed"] if judged else None,
        "failure_rate": ratio(outcomes["failed"], judged),
        "first_attempts": drafts or None,
        "first_attempt_pass_rate": rate,
        "first_attempt_status": status,
        "mean_revision_rounds": mean(number(own, "agentic.skill.revision_rounds") for own in given),
        "last_run": day(last) if last else None,
    }


def _health(used: list[Row], files: SkillFiles, today: date | None) -> list[Row]:
    by_skill, rows = {skill: own for (skill,), own in grouped(used, "skill").items()}, []
    for skill in sorted({*by_skill} | files.reviewed.keys() - {*map(files.name_for, by_skill)}):
        row = {"skill": skill, **figures(by_skill.get(skill, ()))}
        row["runs"] = row["runs"] if used else None
        reviewed, rate = files.reviewed.get(files.name_for(skill)), row["failure_rate"]
        stale = max((today - reviewed).days, 0) if today and reviewed else None
        priority = None if stale is None or rate is None else round(stale * rate, 2)
        row["last_reviewed"] = reviewed and reviewed.isoformat()
        rows.append(row | {"staleness_days": stale, "priority": priority})
    return sorted(rows, key=lambda r: [-(r[k] or 0) for k in ("priority", "failure_rate", "runs")])


def build(work: Work, context: Context) -> Built:
    files, moment = context.skill_files or SkillFiles(), context.as_of or work.last_start()
    today = work.calendar.local(moment).date() if moment else None
    used = uses(work, files)
    health = _health(used, files, today)
    flags = cited(
        (event, {key: text(event["attributes"], name) for key, name in _OF_FLAG.items()})
        for event in work.events("agentic.flag")
    )
    sources = (installed(row["source"]) for row in work.select("DISTINCT source", "places"))
    flagged = flags or any(source and "flags" in source.records for source in sources)
    values = {"skills": len(health) or None, **figures(used)}
    values |= {"runs": values["runs"] or None, "flags": len(flags) if flagged else None}
    values["as_of"] = today and today.isoformat()
    note = f"Priority is days since review times failure rate{f', as of {today}' if today else ''}."
    if not files.reviewed:
        note += " No skill files were found; name their folder with --skills."
    if any("implied" in use for use in used):
        note += " Runs that list no skills are put down to those in their agent's file."
    signs = Counter(
        (use["skill"], sign)
        for use in used
        for sign in {" ".join(s.split()) for s in texts(use["attributes"], "agentic.skill.drift")}
    )
    drift = [
        {"skill": skill, "sign": sign, "runs": runs}
        for (skill, sign), runs in sorted(signs.items(), key=lambda pair: (-pair[1], pair[0]))
        if runs > 1
    ]
    sections: list[Section] = [
        Figures("summary", "Summary", _SUMMARY, values, _ALARM_NOTE),
        Table("skills", "Skill health", _HEALTH, health or None, note),
        Table("flags", "Flags", _FLAGS, flags if flagged else None),
        Table("drift", "Repeated drift", _DRIFT, drift if signs else None),
    ]
    return report("skills", work, sections)

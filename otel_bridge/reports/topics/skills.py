"""The health of skills: failures weighed by staleness, first-attempt passes, flags and drift."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date

from otel_bridge.inputs.times import day
from otel_bridge.model import Node
from otel_bridge.reports.amounts import Mean, dated, flag, number, ratio, text, texts
from otel_bridge.reports.document import Column, Figures, Row, Section, Table
from otel_bridge.reports.facts import skill_uses
from otel_bridge.reports.skill_files import SkillFiles
from otel_bridge.reports.topics.judgements import TRACE, WHEN, newest_first
from otel_bridge.reports.view import View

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


@dataclass(slots=True)
class _Runs:
    outcomes: Counter[str] = field(default_factory=Counter)
    first_attempts: Counter[bool] = field(default_factory=Counter)
    revisions: Mean = field(default_factory=Mean)
    last: int = 0

    def add(self, node: Node) -> None:
        partial = node.attributes.get("agentic.skill.outcome") == "partial"
        self.outcomes["partial" if partial else node.outcome] += 1
        if (passed := flag(node.attributes, "agentic.skill.first_attempt_pass")) is not None:
            self.first_attempts[passed] += 1
        self.revisions.add(number(node.attributes, "agentic.skill.revision_rounds"))
        if dated(node.start):
            self.last = max(self.last, node.start)

    def row(self) -> Row:
        outcomes, drafts = self.outcomes, self.first_attempts.total()
        judged = outcomes["success"] + outcomes["partial"] + outcomes["failed"]
        rate, status = ratio(self.first_attempts[True], drafts), None
        if rate is not None:
            alarm = "alarm" if rate < _ALARM_BELOW else "ok"
            status = alarm if drafts >= _ALARM_AFTER else "too few runs"
        return {
            "runs": outcomes.total(),
            "failed": outcomes["failed"] if judged else None,
            "failure_rate": ratio(outcomes["failed"], judged),
            "first_attempts": drafts or None,
            "first_attempt_pass_rate": rate,
            "first_attempt_status": status,
            "mean_revision_rounds": self.revisions.value,
            "last_run": day(self.last) if self.last else None,
        }


class Skills:
    def __init__(self, files: SkillFiles) -> None:
        self._files = files
        self.all = _Runs()
        self._skills: defaultdict[str, _Runs] = defaultdict(_Runs)
        self._flags: list[Row] = []
        self._drift: Counter[tuple[str, str]] = Counter()
        self._logs_flags = self._inferred = False

    def uses(self, view: View) -> list[tuple[str, Node]]:
        """The logged uses, and those that an agent's file implies where its run lists none."""
        implied = [
            (skill, node)
            for node in view.nodes["dispatch"]
            if "agentic.skills.loaded" not in node.attributes
            for skill in self._files.of_agent.get(node.name, ())
        ]
        self._inferred |= bool(implied)
        return [*skill_uses(view), *implied]

    def add(self, view: View) -> None:
        self._logs_flags |= "flags" in view.records or bool(view.events["agentic.flag"])
        uses = self.uses(view)
        for node in dict.fromkeys(node for _, node in uses):
            self.all.add(node)
        for skill, node in uses:
            self._skills[skill].add(node)
            signs = {" ".join(s.split()) for s in texts(node.attributes, "agentic.skill.drift")}
            self._drift.update((skill, sign) for sign in signs)
        for event, _ in view.events["agentic.flag"]:
            self._flags.append(
                {
                    **view.cite(event.time),
                    "skill": text(event.attributes, "agentic.skill.name"),
                    "kind": text(event.attributes, "agentic.flag.kind"),
                    "text": text(event.attributes, "agentic.flag.text"),
                }
            )

    def _health(self, today: date | None) -> list[Row]:
        files, rows = self._files, []
        unused = files.reviewed.keys() - {files.name_for(skill) for skill in self._skills}
        for skill in sorted(self._skills.keys() | unused):
            row = {"skill": skill, **self._skills.get(skill, _Runs()).row()}
            if not self._skills:
                row["runs"] = None
            reviewed = files.reviewed.get(files.name_for(skill))
            stale = max((today - reviewed).days, 0) if today and reviewed else None
            rate = row["failure_rate"]
            row["last_reviewed"] = reviewed and reviewed.isoformat()
            row["staleness_days"] = stale
            row["priority"] = None if stale is None or rate is None else round(stale * rate, 2)
            rows.append(row)
        keys = ("priority", "failure_rate", "runs")
        return sorted(rows, key=lambda row: [-(row[key] or 0) for key in keys])

    def sections(self, today: date | None) -> list[Section]:
        health = self._health(today)
        values = {
            "skills": len(health) or None,
            **self.all.row(),
            "runs": self.all.outcomes.total() or None,
            "flags": len(self._flags) if self._logs_flags else None,
            "as_of": today and today.isoformat(),
        }
        headline = (Column("skills", "Skills"), _RUNS, _FAILURE_RATE, _FIRST, _ALARM)
        alarm = "The alarm sounds when under 50% of 10 or more drafts pass at the first attempt."
        note = "Priority is days since review times failure rate"
        note += f", as of {today}." if today else "."
        if not self._files.reviewed:
            note += " No skill files were found; name their folder with --skills."
        if self._inferred:
            note += " Runs that list no skills are put down to those in their agent's file."
        flags = (TRACE, WHEN, _SKILL, Column("kind", "Kind", "name"))
        drift = [
            {"skill": skill, "sign": sign, "runs": runs}
            for (skill, sign), runs in sorted(self._drift.items(), key=lambda d: (-d[1], d[0]))
            if runs > 1
        ]
        return [
            Figures("summary", "Summary", (*headline, Column("flags", "Flags")), values, alarm),
            Table("skills", "Skill health", _HEALTH, health or None, note),
            Table(
                "flags",
                "Flags",
                (*flags, Column("text", "Text", "prose", optional=True)),
                newest_first(self._flags) if self._logs_flags else None,
            ),
            Table(
                "drift",
                "Repeated drift",
                (_SKILL, Column("sign", "Sign", "prose"), _RUNS),
                drift if self._drift else None,
            ),
        ]

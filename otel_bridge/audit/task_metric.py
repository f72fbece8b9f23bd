"""A task's metric file: it grows call by call, and is promoted when the task ends."""

from dataclasses import dataclass
from pathlib import Path

from otel_bridge.audit.attributes import folder_name
from otel_bridge.audit.checks import iso, refusal, written
from otel_bridge.audit.ledger_files import file_name, read_document, unused, write_document
from otel_bridge.audit.schema import EXTRA, STRATEGIES, Values
from otel_bridge.audit.validation import Fault, schema
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import MILLISECOND, SECOND

SESSION = "session.current"
# For this long, an afterthought belongs to the task that just ended and not to a new one.
_AFTERTHOUGHT = 3600 * SECOND
_ANNOUNCEMENT = {"stage_id", "agent", "started_at"}


def read_record(kind: str, path: Path) -> Values:
    fields, body = read_document(path)
    return schema(kind).parse(fields | ({"notes": body} if body else {}), Diagnostics())[0]


def write_record(kind: str, path: Path, values: Values) -> None:
    record = written(kind, values)
    # Below the front matter, a line of dashes could pass for the start of another record.
    body = "" if "---" in record.get("notes", "") else record.pop("notes", "")
    # Files are recognised by their opening, so these must not follow a long list of stages.
    write_document(path, {"category": kind, "task_id": record["task_id"]} | record, body)


def _updated(old: Values, new: Values) -> Values:
    extra = old.get(EXTRA, {}) | new.get(EXTRA, {})
    return old | new | ({EXTRA: extra} if extra else {})


def _add_stage(stages: list[Values], given: Values, now: int) -> None:
    same = [number for number, old in enumerate(stages) if old.get("stage_id") == given["stage_id"]]
    started = given.get("started_at")
    place = next((n for n in same if started and stages[n].get("started_at") == started), None)
    if place is None and same:
        last = stages[same[-1]]
        is_repeat = "outcome" in given and all(last.get(k) == v for k, v in given.items())
        is_addition = "outcome" not in given and not given.keys() <= _ANNOUNCEMENT
        # Anything else that follows an outcome is another round of the stage.
        if "outcome" not in last or is_repeat or is_addition:
            place = same[-1]
    if place is None:
        place = len(stages)
        stages.append({})
    stage = stages[place] = _updated(stages[place], given)
    if not stage.keys() & {"outcome", "completed_at", "duration_ms"}:
        stage.setdefault("started_at", now)
    elif "started_at" in given and "duration_ms" in stage:
        stage.setdefault("completed_at", started + round(stage["duration_ms"] * MILLISECOND))
    else:
        stage.setdefault("completed_at", max(now, stage.get("started_at", 0)))
    if stage.get("started_at", 2**63) <= stage.get("completed_at", 0):
        stage.setdefault(
            "duration_ms", (stage["completed_at"] - stage["started_at"]) // MILLISECOND
        )


def _total(values: Values) -> None:
    """Work out the totals that the caller left out, where the stages allow it."""
    stages = values.get("stages_executed", ())
    if any("retry_count" in stage for stage in stages):
        values.setdefault("total_retries", sum(stage.get("retry_count", 0) for stage in stages))
    starts = [
        stage.get("started_at")
        or stage["completed_at"] - round(stage.get("duration_ms", 0) * MILLISECOND)
        for stage in stages
        if stage.keys() & {"started_at", "completed_at"}
    ]
    elapsed = values["updated_at"] - min([values["created_at"], *starts])
    if elapsed > 0:
        values.setdefault("total_duration_ms", elapsed // MILLISECOND)


@dataclass(slots=True)
class TaskMetric:
    """Use it only while the folder is locked."""

    folder: Path
    path: Path
    values: Values

    @classmethod
    def find(cls, folder: Path, given: Values, now: int) -> "TaskMetric":
        """The metric that a record belongs to, or a new one. Task ids do get used again."""
        name = file_name(given["task_id"])

        def matching(*patterns: str) -> list[TaskMetric]:
            paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
            found = (cls(folder, path, read_record("metric", path)) for path in paths)
            return [metric for metric in found if metric._agrees(given)]

        running = matching(f"{SESSION}/metrics-{name}.md", f"{SESSION}/metrics-{name}~*.md")
        if len(running) > 1:
            cause = "names more than one running task; add trace_id or target_repo to say which"
            raise refusal(Fault("task_id", cause))
        if running:
            return running[0]
        ended = matching(f"projects/*/metrics/metric-{name}-????-??-??*.md")
        ended.sort(key=lambda metric: metric.values.get("updated_at", 0))
        if ended and ended[-1]._continues(given, now):
            return ended[-1]
        return cls(folder, unused(folder / SESSION / f"metrics-{name}.md"), {})

    def _agrees(self, given: Values) -> bool:
        own = self.values
        repositories = {folder_name(v["target_repo"]) for v in (own, given) if "target_repo" in v}
        traces = {values["trace_id"] for values in (own, given) if "trace_id" in values}
        return own.get("task_id") == given["task_id"] and max(len(repositories), len(traces)) < 2

    def _continues(self, given: Values, now: int) -> bool:
        if any(
            key in given and given[key] == self.values.get(key)
            for key in ("trace_id", "created_at")
        ):
            return True
        opens = given.get("decision_type") == "routing" or "stages_executed" in given
        opens |= "created_at" in given and "decision" not in given
        opens |= "final_outcome" not in given and bool(given.keys() & {"task_type", "pipeline"})
        return not opens and now - self.values.get("updated_at", 0) < _AFTERTHOUGHT

    @property
    def trail(self) -> list[str]:
        return list(self.values.get("decision_trail", ()))

    def add(self, given: Values, now: int) -> None:
        """Add stages, decisions and strategies; any other field replaces its old value."""
        old = self.values
        now = given.get("updated_at", now)
        self.values = values = _updated(old, given)
        values.setdefault("created_at", now)
        if "final_outcome" not in old or "updated_at" not in values:
            values["updated_at"] = max(now, old.get("updated_at", 0))
        values["decision_trail"] = list(
            dict.fromkeys([*old.get("decision_trail", ()), *given.get("decision_trail", ())])
        )
        values["stages_executed"] = list(old.get("stages_executed", ()))
        for stage in given.get("stages_executed", ()):
            _add_stage(values["stages_executed"], stage, now)
        if strategies := [*old.get(STRATEGIES, ()), *given.get(STRATEGIES, ())]:
            values[STRATEGIES] = list({item.get("strategy"): item for item in strategies}.values())

    def save(self) -> None:
        values = self.values
        values.setdefault("entity_name", f"{SESSION}.metric.{values['task_id']}")
        values.setdefault("namespace", SESSION)
        values.setdefault("status", "accepted")
        values.setdefault("tags", ["observability", "task-tracking"])
        if "final_outcome" not in values:
            write_record("metric", self.path, values)
            return
        _total(values)
        draft = self.path if self.path.parent.name == SESSION else None
        day = iso(values["created_at"])[:10]
        if draft:
            project = file_name(folder_name(values.get("target_repo") or str(Path.cwd())) or "_")
            name = f"metric-{file_name(values['task_id'])}-{day}.md"
            self.path = unused(self.folder / "projects" / project / "metrics" / name)
        index = self.path.with_name("_index.md")
        # Read first, so that a damaged index stops the call before anything has changed.
        listing, body = self._listed(index, day)
        # A crash between these steps leaves two versions of the metric, which a replay merges.
        write_record("metric", self.path, values)
        write_document(index, listing, body)
        if draft:
            draft.unlink(missing_ok=True)

    def _listed(self, index: Path, day: str) -> tuple[Values, str]:
        values, namespace = self.values, f"projects.{index.parents[1].name}.metrics"
        listing, body = read_document(index) if index.exists() else ({}, "")
        entries = listing.get("metrics") or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise OSError(f"{index}: metrics is not a list of entries. Mend or remove that file")
        entry = {"task_id": values["task_id"], "date": day, "outcome": values["final_outcome"]}
        entry |= {"pipeline": values.get("pipeline"), "file": self.path.name}
        # An entry written by hand names no file, but stands for the one of the usual name.
        entries = [
            other
            for other in entries
            if other.get("file", f"metric-{other.get('task_id')}-{other.get('date')}.md")
            != self.path.name
        ]
        own = {"entity_name": f"{namespace}._index", "namespace": namespace, "category": "index"}
        news = {"updated_at": iso(values["updated_at"]), "metrics": [*entries, entry]}
        return own | listing | news, body

"""What holds alike for factory databases, hook logs, skill logs and harness files."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.sources import source
from tests.sources.factory_db import HOOKED, POPULATED, copy
from tests.support.data import SAMPLES
from tests.support.run import replayed

NAMES = ("factory", "project-init", "observe", "harness")
JSON_LOGS = ["project-init/usage.jsonl", "harness/runtime-entries.jsonl"]
PROSE = [
    "observe/_logs/generate-2026-03-18-1.md",
    "observe/_logs/_flags.md",
    "harness/sprint-contract.md",
    "harness/evaluator-rubric.md",
]
KEPT = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}
RESHAPED = {
    "array": json.dumps,
    "pretty-array": lambda rows: json.dumps(rows, indent=2),
    "pretty-objects": lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
    "upper-keys": lambda rows: "\n".join(
        json.dumps({key.upper(): value for key, value in row.items()}) for row in rows
    ),
    "numbers-as-text": lambda rows: "\n".join(
        json.dumps({k: str(v) if isinstance(v, int) else v for k, v in row.items()}) for row in rows
    ),
}
OBSERVATION = (SAMPLES / PROSE[0]).read_text()
LOOK_ALIKES = {
    "README.md": "# Shop\n\n## Scope\n- all\n\n## Sprint Contract\nSee the rubric.\n",
    "SKILL.md": f"---\nname: observe\n---\n# Observe\nWrite this:\n```\n{OBSERVATION}```\n",
    "skill.md": "# Sprint Contract\n\n## Scope\n- Use this skill to agree on a contract\n",
    "how-to.md": f"# Logging\n```\n{OBSERVATION}```\n",
    "form.md": "---\nskill: {name}\ntimestamp: {date}\noutcome: {outcome}\n---\n",
    "blank.md": "# Sprint Contract Template\n\n## Scope\n- Fill this in\n",
    "sprint-contract.md": "# Sprint Contract: [name]\n\n## Scope\n- Fill this in\n",
    "plan.md": "# Plan\n\nSprint goal:\n- ship\n\n## Evaluator rubric\n- be fair\n",
    "CHANGELOG.md": "# Changes\n- [2026-03-18] cli: new flags\n",
    "logging.md": '# Logs\n{"timestamp": 1, "level": "INFO", "service": "a", "message": "b"}\n',
    "server.log": '{"timestamp": "2026-01-01T00:00:00Z", "level": "info", "msg": "up"}\n',
    "hooks.jsonl": '{"ts": "2026-01-01T00:00:00Z", "hook": "push", "repo": "shop"}\n',
    "empty.md": "",
}
KEY = "sk-ant-api03-" + "Ab3dEf6h" * 6
PRIVATE, AUDITED = f"PRIVATEWORD {KEY}", f"AUDITWORD {KEY}"


def claims(path):
    head = Head(LogFile(str(path), str(path)))
    return [name for name in NAMES if source(name).recognise(head)]


@pytest.mark.parametrize("form", KEPT)
@pytest.mark.parametrize("sample", JSON_LOGS + PROSE)
def test_files_as_people_keep_them(sample, form):
    """Encoding, line endings, compression and the file's name change nothing."""
    Path("kept").write_bytes(KEPT[form]((SAMPLES / sample).read_text()))

    result = replayed("kept", "--strict")

    assert result.exit_code == 0
    assert result.spans == replayed(SAMPLES / sample).spans != []


@pytest.mark.parametrize("form", RESHAPED)
@pytest.mark.parametrize("sample", JSON_LOGS)
def test_json_in_other_shapes(sample, form):
    """So do arrays, indentation, letter case and quoted numbers, given on standard input."""
    rows = list(map(json.loads, (SAMPLES / sample).read_text().splitlines()))

    result = replayed("-", "--strict", stdin=RESHAPED[form](rows))

    assert result.exit_code == 0
    assert result.spans == replayed(SAMPLES / sample).spans != []


def test_each_sample_is_claimed_by_its_own_source_only():
    """No transcript, audit ledger or Cursor log is taken for one of these formats."""
    for path in filter(Path.is_file, SAMPLES.rglob("*")):
        folder = path.relative_to(SAMPLES).parts[0]
        ours = folder in NAMES and "transcripts" not in path.parts and path.suffix != ".txt"

        assert claims(path) == [folder] * ours, path


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alikes_are_not_claimed(name):
    """Documents about a format, and other programs' logs, are not that format."""
    Path(name).write_text(LOOK_ALIKES[name])

    assert claims(name) == []


def test_another_database_is_not_claimed():
    """A table of the same name is not enough."""
    with closing(sqlite3.connect("other.db")) as connection:
        connection.executescript("CREATE TABLE agent_runs (id, agent, started_at, verdict)")

    assert claims("other.db") == []


def plant(sample, **marks):
    """Copy a sample, with a marker after each of some phrases."""
    text = (SAMPLES / sample).read_text()
    for marker, phrases in marks.items():
        for phrase in phrases:
            assert phrase in text
            text = text.replace(phrase, f"{phrase} {PRIVATE if marker == 'private' else AUDITED}")
    path = Path("planted", sample)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def planted_factory():
    def after(column, *phrases, marker=PRIVATE):
        for phrase in phrases:
            column = f"replace({column}, '{phrase}', '{phrase} {marker}')"
        return column

    texts = ("Plan the coupon feature", "pytest -q", "Coupons", "written", "finished", "src/coupon")
    data = after(after("data", *texts), "Expiry is not checked", marker=AUDITED)
    transcript = after("full_transcript", *texts, "Next step", "exit 1")
    hooked = copy(
        HOOKED,
        f"UPDATE events SET data = replace({data}, '/home/dev', '/home/PRIVATEWORD');"
        f"UPDATE agent_transcripts SET prompt_text = '{PRIVATE}', response_text = '{PRIVATE}',"
        f" full_transcript = {transcript}",
    )
    populated = copy(
        POPULATED,
        f"UPDATE agent_runs SET artifacts_produced = '[\"{PRIVATE}\"]',"
        f" artifacts_consumed = '{PRIVATE}';"
        f"UPDATE factory_runs SET feature = '{AUDITED}';"
        f"UPDATE gate_events SET comment = '{AUDITED}'",
    )
    return [hooked, populated]


def planted_hooks():
    return [plant(JSON_LOGS[0], private=["pytest -q", "terraform destroy", "/home/dev/src"])]


def planted_observations():
    told = ["pricing pages", "third draft", "stock opener", "jane-doe", "in a row"]
    signals = ["Suggestions accepted: 0", "Focus 3 clarity"]
    return [
        plant(PROSE[0], audited=told),
        plant(PROSE[1], audited=["claim too safe", "monitoring"]),
        plant("observe/_logs/suggest-themes-2026-03-19-001.md", audited=signals[:1]),
        plant("observe/variant/_logs/review-dev-2026-03-21-01.md", audited=signals[1:]),
    ]


def planted_harness():
    terms = [
        "Coupon Codes",
        "checkout",
        "cart page",
        "Stacked",
        "the total",
        "cart tests",
        "agreed",
    ]
    diagnostics = ["Coupon Codes", "CouponField", "Review agent", "criteria hold", "expiry checked"]
    return [
        plant(PROSE[2], audited=terms),
        plant(PROSE[3], audited=diagnostics),
        plant("harness/app-log.jsonl", audited=["Lookup failed"], private=["SPRING"]),
        plant(JSON_LOGS[1], private=["code not found", '"cart', '"items']),
    ]


@pytest.mark.parametrize(
    ("planted", "markers"),
    [
        (planted_factory, {"PRIVATEWORD", "AUDITWORD"}),
        (planted_hooks, {"PRIVATEWORD"}),
        (planted_observations, {"AUDITWORD"}),
        (planted_harness, {"PRIVATEWORD", "AUDITWORD"}),
    ],
)
def test_planted_text_leaves_only_at_its_level(planted, markers):
    """Text follows --content in every signal, and a key is masked at every level."""
    paths = planted()
    for level, allowed in (("none", set()), ("audit", {"AUDITWORD"}), ("full", markers)):
        result = replayed(*paths, "--content", level, "--signals", "traces,metrics,logs")

        text = result.text + json.dumps(result.summary)
        assert {marker for marker in markers if marker in text} == markers & allowed
        assert KEY[8:30] not in text
        assert level == "full" or "/home/dev" not in result.text

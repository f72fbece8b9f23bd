import csv
import io
import json
import resource
import signal
import subprocess
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from otel_bridge.model import CORRECTION
from otel_bridge.reports.prompts import typed
from otel_bridge.reports.query import query
from otel_bridge.reports.work import Work
from tests.history.helpers import answer, exported
from tests.reports.work import chat, columns, report, task, tool
from tests.support.run import cli, command, replayed
from tests.support.transcripts import Transcript, usage

HAIKU = "claude-haiku-4-5"


@pytest.fixture
def logs():
    """A task in shop that crosses midnight into June, and two in blog on the first of May."""
    late = Transcript("late", start=datetime(2026, 5, 31, 23, 59, tzinfo=UTC), gitBranch="coupons")
    late.user("<ide_opened_file>a.py is open</ide_opened_file> Add coupons")
    late.call("Bash", "t1", tokens=usage(1000)).result("t1", after=120)
    late.answer("Coupons work", model=HAIKU, tokens=usage(200)).close().save("logs")
    early = Transcript("early", start=datetime(2026, 5, 1, 10, tzinfo=UTC), cwd="/src/=blog é")
    early.user("Fix the feed").answer().close().user("Thanks").answer().close().save("logs")
    return "logs"


def groups(*args):
    return answer("query", *args)["groups"]


def test_a_call_counts_on_its_own_day(logs):
    """The task counts where it began, and --since and --until divide it as the days do."""
    days = groups(logs, "--by", "day")

    assert columns(days, "day", "tasks", "output_tokens") == [
        ("2026-05-01", 2, 20),
        ("2026-05-31", 1, 1000),
        ("2026-06-01", 0, 200),
    ]
    for row in days:
        edges = "--since", row["day"], "--until", row.pop("day")
        for asked in (("query",), ("query", "--by", "model"), ("report", "--kind", "usage")):
            assert answer(*asked, logs, *edges)["summary"] == row


def test_a_time_zone_moves_the_days(logs):
    """In Tokyo the late task is all in June, and times are shown by its clock."""
    tokyo = "--timezone", "Asia/Tokyo"

    rows = groups(logs, "--by", "month,week", *tokyo)

    assert columns(rows, "month", "week", "output_tokens") == [
        ("2026-05", "2026-04-27", 20),
        ("2026-06", "2026-06-01", 1200),
    ]
    assert answer("query", logs, "--since", "2026-06-01", *tokyo)["summary"]["tasks"] == 1
    assert answer("report", logs, "--kind", "weekly", *tokyo)["first_day"] == "2026-06-01"
    assert "2026-06-01 08:59" in cli("query", logs, *tokyo).stdout


def test_people_and_labels(logs):
    """Another's work keeps its resource, one's own has the config's, and the flags filter."""
    theirs = exported("theirs", "logs/late.jsonl", "--user", "dev1", "--label", "team=web")

    _config('user = "me"')
    asked = theirs, "logs/early.jsonl", "--by", "user", "--by", "team"

    def people(*filters):
        return columns(groups(*asked, *filters), "user", "team", "tasks")

    assert people() == [("dev1", "web", 1), ("me", None, 2)]
    assert people("--user", "DEV1") == people("--label", "team=web") == [("dev1", "web", 1)]
    assert people("--user", "me", "--user", "dev2") == [("me", None, 2)]
    assert people("--user", "me", "--label", "team=web") == []


def test_models_and_tools(logs):
    """A tool call counts to the model that asked for it, and tokens to no tool."""
    rows = groups(logs, "--by", "model,tool", "--project", "SHOP")

    assert set(columns(rows, "model", "tool", "tool_calls", "output_tokens")) == {
        ("claude-sonnet-4-6", "Bash", 1, None),
        ("claude-sonnet-4-6", None, 0, 1000),
        (HAIKU, None, 0, 200),
    }


@pytest.mark.parametrize(
    ("filters", "prompts"),
    [
        (("--branch", "coupons"), ["Add coupons"]),
        (("--session", "ear"), ["Thanks", "Fix the feed"]),
        (("--grep", "coupons WORK"), ["Add coupons"]),
        (("--grep", "nowhere"), []),
        (("--sort", "cost", "--limit", 1), ["Add coupons"]),
        (("--sort", "started:asc", "--limit", 2), ["Fix the feed", "Thanks"]),
    ],
)
def test_finding_old_work(logs, filters, prompts):
    """Rows are found by where they ran or by what was said."""
    rows = answer("query", logs, "--content", "full", *filters)["tasks"]

    assert [row["prompt"] for row in rows] == prompts


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("<ide_selection>x\ny</ide_selection>\nWhy?", "Why?"),
        ("<user_info>a</user_info><user_query>\nGo\n</user_query>", "Go"),
        ("# Context from my IDE setup:\n\n## My request for Acme:\nGo", "Go"),
        ("<ide_selection>cut short", None),
        ("Style <div>this</div> and <my-tag>", "Style <div>this</div> and <my-tag>"),
    ],
)
def test_boilerplate(prompt, expected):
    """What an editor adds goes, and what the person typed stays."""
    assert typed(prompt) == expected


def test_csv(logs):
    """The ending picks it, Excel is told that it is UTF-8, and a name is never a formula."""
    cli("query", logs, "--by", "project", "-o", "cost.csv")

    data = Path("cost.csv").read_bytes()

    assert data.startswith(b"\xef\xbb\xbfproject,tasks,")
    rows = list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"))))
    assert columns(rows, "project", "output_tokens") == [("shop", "1200"), ("'=blog é", "20")]
    tools = cli("report", logs, "--kind", "usage", "--format", "csv", "--table", "tools").stdout
    assert tools.splitlines()[1].startswith("Bash,1,")


@pytest.mark.parametrize(
    "wrong",
    [
        ("report", "-o", "cost.xlsx"),
        ("report", "-o", "cost.xlsx", "--format", "csv"),
        ("report", "--format", "prometheus"),
        ("report", "--format", "csv", "--table", "absent"),
        ("query", "-o", "cost.tsv"),
        ("query", "--by", "day,pattern"),
        ("query", "--sort", "colour"),
        ("query", "--limit", "0"),
        ("query", "--pr", "soon"),
        ("show", "late", "-o", "trace.csv"),
    ],
)
def test_refused(logs, wrong):
    """It exits 2 with one line, and writes nothing."""
    result = cli(*wrong, logs)

    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert [path.name for path in Path().iterdir()] == [logs]


def test_a_full_disk_leaves_the_old_file(logs):
    """A write that fails half way exits 1, and leaves neither a part nor a draft."""
    Path("page.html").write_text("old")

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    # Python would cut its own cache files short too, and fail on them from then on.
    python, *arguments = command("report", logs, "-o", "page.html")
    asked = [python, "-B", *arguments]
    result = subprocess.run(asked, preexec_fn=limit, capture_output=True, text=True, check=False)

    assert (result.returncode, Path("page.html").read_text()) == (1, "old")
    assert "cannot write page.html" in result.stderr
    assert sorted(path.name for path in Path().iterdir()) == [logs, "page.html"]


def test_show_a_session(logs):
    """A session id draws all its tasks, with the replies only at full, also as a page."""
    cli("show", "early", logs, "--content", "full", "-o", "early.html")

    roles = [span["role"] for span in answer("show", "early", logs)["spans"]]

    assert roles == ["session", "task", "model_call", "task", "model_call"]
    assert "Fix the feed" in Path("early.html").read_text()
    assert cli("show", "late", logs, "--content", "full").stdout.count("reply: Coupons work") == 1
    assert "Coupons work" not in cli("show", "late", logs).stdout


def test_show_has_every_attribute(logs):
    """Its JSON has just what a replay sends."""
    sent = replayed("logs/late.jsonl").spans

    shown = answer("show", sent[0].trace, logs)["spans"]

    assert {s["span_id"]: s["attributes"] for s in shown} == {s.id: s.attributes for s in sent}


def test_the_usage_page_charts_cost(logs):
    """By day, by project and by model."""
    page = cli("report", logs, "--kind", "usage", "--format", "html").stdout

    assert all(f">Estimated cost by {name}<" in page for name in ("day", "project", "model"))


def test_corrections_and_unknown_input():
    """Further tokens of a call are no call, and input that is not logged is not zero."""
    more = chat(1, 2, output=5, input_unknown=True)
    more.attributes[CORRECTION] = True

    result = report("usage", task(0, 9, chat(0, 1, output=7, input_unknown=True), more))

    assert columns([result["summary"]], "model_calls", "input_tokens", "tokens") == [(1, None, 12)]


def _shipping():
    def work(start, session, branch, **made):
        call = tool("Bash", start, start + 1)
        one = task(start, start + 9, chat(start, start + 1, output=1000), call, task__id=str(start))
        one.session = session
        one.root.attributes |= {"vcs.repository.name": "shop", "vcs.ref.head.name": branch}
        names = {"pull": "vcs.change.id", "commit": "vcs.ref.head.revision"}
        call.attributes |= {names[key]: value for key, value in made.items()}
        return one

    return [
        work(10, "a", "coupons"),
        work(20, "b", "main"),
        work(30, "c", "main"),
        work(40, "c", "coupons", pull="7", commit="3f9c2a7"),
        work(50, "c", "coupons"),
    ]


def test_cost_by_pull_request():
    """It has the earlier work of its branch and its session, and nothing else from the trunk."""
    rows = report("usage", *_shipping())["pull_requests"]

    assert columns(rows, "repo", "pull_request", "tasks", "sessions", "estimated_cost_usd") == [
        ("shop", "7", 3, 2, 0.045)
    ]


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ({"pr": ["7"]}, ["40", "30", "10"]),
        ({"commit": ["3f9c"]}, ["40"]),
        ({"commit": ["3f9c2a71b0"]}, ["40"]),
        ({"commit": ["9c2a"]}, []),
    ],
)
def test_the_work_behind_a_change(wanted, found):
    """A commit is named by more or less of its hash than the log has."""
    rows = query(replace(Work.of(_shipping()), filters=wanted), (), None, None).report.to_dict()[
        "tasks"
    ]

    assert [row["task_id"] for row in rows] == found


def _config(text):
    Path("otel-bridge.toml").write_text(text)


def test_budget(logs):
    """Ten days into May, two calls of $0.000189 are over, near or within each limit."""
    limits = "monthly_usd = 1\nuser = { me = 0.0001, you = 5 }\nlabel.team.web = 0.001"
    _config(f'user = "me"\nlabels.team = "web"\n[budget]\n{limits}')
    asked = "report", logs, "--kind", "budget", "--until", "2026-05-10"

    result = answer(*asked)

    assert columns(result["budgets"], "name", "estimated_cost_usd", "projected_usd", "status") == [
        ("me", 0.000378, 0.001172, "over"),
        ("web", 0.000378, 0.001172, "near"),
        (None, 0.000378, 0.001172, "ok"),
        ("you", 0, 0, "ok"),
    ]


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ("[budget]\nmonthly_usd = 0.01", 4),
        ("[budget]\nmonthly_usd = 1", 0),
        ("[slo]\nweekly_cost_usd = 0.01", 4),
        ("[slo]\nweekly_cost_usd = 1", 0),
        ("[budget]\nmonthly = 1", 2),
    ],
)
def test_check(logs, config, code):
    """Whatever the kind, a miss exits 4 and is named, and only with --check."""
    _config(config)
    asked = "report", logs, "--kind", "agents", "--until", "2026-05-31", "--json"

    result = cli(*asked, "--check")

    assert (result.exit_code, "Missed: " in result.stderr) == (code, code == 4)
    assert code == 2 or json.loads(result.stdout) == answer(*asked[:-1])


def test_alert_rules_need_no_logs():
    """They come from the config alone."""
    _config("[budget]\nmonthly_usd = 100")

    result = cli("report", "--kind", "budget", "--format", "prometheus")

    assert (result.exit_code, "alert: BudgetExceeded" in result.stdout) == (0, True)


def test_an_empty_answer_says_what_was_asked(logs):
    """The period is spelled out, as an age may not mean what its writer thought."""
    said = cli("query", logs, "--since", "2026-05-01T10:30Z", "--model", "haiku").stdout

    assert said.startswith("Query: No tasks\n")
    assert "The period starts at 2026-05-01 10:30 (UTC)." in said
    assert "query --by model" in said


def test_a_log_with_no_clock_has_no_durations(logs):
    """The milliseconds that keep its steps in order are not shown as what they took."""
    lines = (
        {"type": "thread.started", "thread_id": "019c8140-6f07-7fb1-86f8-4813739c32bb"},
        {"type": "turn.started"},
        {"type": "item.completed", "item": {"id": "i", "type": "agent_message", "text": "Hi"}},
        {"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": 1}},
    )
    Path("run.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    alone, drawn = answer("query", "run.jsonl"), cli("show", "last", "run.jsonl").stdout

    assert alone["summary"]["total_duration_ms"] is alone["tasks"][0]["duration_ms"] is None
    assert "ms" not in drawn.split("Span")[1]
    assert "Critical path" not in drawn
    assert "Durations leave out 1 task " in cli("query", "run.jsonl", logs).stdout

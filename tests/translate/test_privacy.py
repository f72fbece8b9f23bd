import json
import logging
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import otel_bridge
from otel_bridge.history.redaction import privacy_at
from otel_bridge.privacy.content import MAX_TEXT_CHARS, project_name
from otel_bridge.privacy.masking import MASK, mask
from tests.support.run import command, replayed
from tests.support.transcripts import Transcript, text

BODY = "Zq8Xw3Vn5Tr7Yp2Lk4Jh6Gf9Ds1Aa0Bb2Cc3D"
# Put together here, so that no scanner takes this file for a leak.
KEYS = [
    *(prefix + BODY for prefix in ("sk-ant-api03-", "sk-proj-", "sk-", "ghp_", "github_pat_")),
    *(prefix + BODY for prefix in ("xoxb-", "AIza", "glpat-", "sk_live_", "npm_", "hf_")),
    "AKIA" + BODY[:16].upper(),
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----",
    f"Authorization: Bearer {BODY}",
    f'curl -H "authorization: Basic {BODY}"',
    f"postgres://app:{BODY}@db/shop",
    f"AWS_SECRET_ACCESS_KEY={BODY}",
    f'{{"password": "two {BODY}"}}',
    f"deploy --api-key {BODY}",
    *(
        form.replace("KEY!", BODY)
        for form in (
            "curl -u app:KEY!",
            "curl -uapp:KEY!",
            "login --token  KEY!",
            'password = "ab\\"KEY!"',
            "key%3Dsk-KEY!",
            "https://files.example.com/a?sig=KEY!",
            'curl -d "{\\"password\\": \\"KEY!\\"}"',
            "Bearer KEY!",
            "Authorization: ApiKey KEY!",
            "Authorization: Bearer 12|KEY!",
            "'Cookie: a=1; session=KEY!'",
            "password\t      = 'KEY!'",
            'os.environ["API_KEY"] = "KEY!"',
            'api_key: str = "KEY!"',
            "'password' => 'KEY!'",
            'token := "KEY!"',
            "**Password:** KEY!",
            "API key: KEY!",
            "PASSWORD=ab&KEY!",
            "SECRET_KEY_BASE=KEY!",
            "aws configure set aws_secret_access_key KEY!",
            "<password>KEY!</password>",
            "https://KEY!@git.example.com",
            "postgres://app:a/KEY!@db",
            "\x1b[1msk-KEY!",
        )
    ),
]
SECRET = " \n".join(KEYS)


def planted(folder):
    """A session with a marker and every key in each field that holds content."""
    words = f"MARKER {SECRET}"
    todo = {"todos": [{"content": words, "status": "in_progress"}]}
    main = Transcript(cwd="/home/MARKER/MARKER/shop").user(words)
    main.assistant({"type": "thinking", "thinking": words}, text(words))
    main.tool("TodoWrite", "t0", todo).tool(
        "Bash", "t1", {"command": words}, content=words, error=True
    )
    main.tool("Write", "t2", {"file_path": words, "content": words}, content=[text(words)])
    main.tool("Skill", "t3", {"skill": "review", "args": words})
    main.add("progress", data={"type": "hook_progress", "hookEvent": "Stop", "command": words})
    main.add("attachment", attachment={"type": "queued_command", "prompt": words})
    main.add("system", subtype="api_error", error={"type": words, "headers": {"x": words}})
    main.call("Agent", "t4", {"prompt": words, "description": words})
    main.subagent("a1").user(words).answer(words).save(
        folder, meta={"agentType": "Plan", "description": words}
    )
    main.result("t4", words, detail={"agentId": "a1"}, after=5)
    main.answer(words, model="<synthetic>", isApiErrorMessage=True, error=words)
    main.user(f"<command-name>/fix</command-name><command-args>{words}</command-args>").answer(
        words
    )
    main.user(f"<bash-input>{words}</bash-input>").answer(words)
    main.add("summary", summary=words).add("ai-title", aiTitle=words).save(folder)
    return folder


@pytest.mark.parametrize("level", [(), ("--content", "none")])
def test_no_content_by_default(logs, level):
    """Neither the marker nor a key is in any signal, or in the summary."""
    run = replayed(planted(logs), *level, "--signals", "traces,metrics,logs")

    assert run.summary["tool_calls"] == 5
    assert "marker" not in (run.text + json.dumps(run.summary)).lower()
    assert BODY[:12].lower() not in run.text.lower()


def test_no_key_with_full_content(logs):
    """The text is there, and every key in it is masked."""
    run = replayed(planted(logs), "--content", "full")

    assert run.text.count("MARKER") > 15
    assert BODY[:12].lower() not in run.text.lower()


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("written", ["".join, json.dumps])
def test_each_shape(key, written):
    """Also inside a tool's JSON arguments, after an escaped line break."""
    given = {"input.value": written([f"before\n{key} after"])}

    masked = privacy_at("full").attributes(given)["input.value"]

    assert BODY[:12].lower() not in masked.lower()
    assert all(part in masked for part in ("before", MASK, "after"))


@pytest.mark.parametrize(
    "words",
    [
        "task-add-coupons-to-the-checkout-page",
        "risk-assessment-of-the-plan",
        "input_tokens: 5",
        "feat/task-or-project-picker",
        "http://localhost:3000/@scope/x",
    ],
)
def test_ordinary_text_is_left_alone(words):
    """Ids that merely contain "sk-" stay whole."""
    assert mask(words) == words


@given(st.integers(-40, 0))
def test_masking_comes_before_the_cut(offset):
    """No part of a key that straddles the limit leaves."""
    value = "a " * (MAX_TEXT_CHARS // 2 + offset // 2) + KEYS[3] + " a" * 50

    kept = privacy_at("full").attributes({"input.value": value})

    assert "ghp_" not in kept["input.value"]
    assert (len(kept["input.value"]), kept["otel_bridge.truncated"]) == (MAX_TEXT_CHARS, True)


def test_undeclared_attributes_are_content():
    """What the table does not know fails closed."""
    assert privacy_at("audit").attributes({"made.up": "x"}) == {}


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("/home/dev/src/shop/", "shop"),
        ("/Users/dev", "~"),
        ("/c/Users/A B", "~"),
        ("\\\\wsl$\\Ubuntu\\home\\dev", "~"),
        ("C:\\Users\\A B", "~"),
        ("D:\\shop", "shop"),
    ],
)
def test_project_name(folder, name):
    """It is never the user's own name."""
    assert project_name(folder) == name


@pytest.mark.parametrize("written", ["".join, json.dumps])
@pytest.mark.parametrize(
    "key", [f"postgres://app:{BODY * 12}@db", f"eyJ{BODY * 600}.eyJ{BODY}.{BODY}", *KEYS[:18]]
)
def test_long_text_is_cut_through_no_key(key, written):
    """Wherever the key stands, also when masking has left little of the text before it."""
    for length in range(8700, 9300, 37):
        value = written([f"ghp_{'a' * length}\n{key} end{' and on' * 5000}"])

        kept = privacy_at("full").attributes({"output.value": value})

        assert BODY[:6].lower() not in kept["output.value"].lower()
        assert (len(kept["output.value"]), " end and" in kept["output.value"]) == (8192, True)


def test_little_of_a_long_text_is_masked(monkeypatch):
    """The work depends on what is kept, not on what was given."""
    seen = []
    monkeypatch.setattr(
        "otel_bridge.privacy.content.mask", lambda text: seen.append(len(text)) or text
    )

    kept = privacy_at("full").attributes({"output.value": "a line\n" * 4_000_000})

    assert (kept["output.value"], sum(seen) < 50_000) == (("a line\n" * 2000)[:8192], True)


@pytest.mark.parametrize(
    "arguments",
    [
        ("replay", KEYS[3]),
        ("replay", KEYS[3], "--json"),
        ("replay", "--content", KEYS[3]),
        ("doctor", f"\x1b[1m{KEYS[2]}", "--json"),
        (KEYS[3],),
        ("log", "subagent", f"--{KEYS[3]}"),
    ],
)
def test_what_is_printed_is_masked(arguments):
    """In messages, in JSON, and in what the argument parsers say."""
    done = subprocess.run(command(*arguments), capture_output=True, text=True)

    assert (MASK in done.stdout + done.stderr, BODY in done.stdout + done.stderr) == (True, False)


def test_what_is_logged_is_masked(caplog):
    """The library's log records go to the program's own handlers."""
    assert otel_bridge.Recorder
    error = ValueError(KEYS[3])

    logging.getLogger("otel_bridge").warning("with %s", KEYS[3], exc_info=error)

    assert (caplog.text.count(MASK), BODY in caplog.text) == (2, False)


@pytest.mark.parametrize(
    "name", ["token", "Secret", "passwd", "passphrase", "PWD", "credentials", "db_pass", "api key"]
)
@pytest.mark.parametrize("form", ["{}=", "'{}' : ", "<{}>", "**{}**: ", "{}: str = "])
def test_each_name_in_each_form(name, form):
    """The quick search that comes first lets none of them through."""
    assert BODY not in mask(f"{form.format(name)}{BODY}</x>")

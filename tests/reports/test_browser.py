"""The page as people use it, in Chromium."""

import json
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from otel_bridge import reports
from otel_bridge.reports.formats import page_data
from tests.backends.server import installed
from tests.reports.test_formats import everywhere
from tests.reports.work import DAY, chat, task, tool
from tests.support.data import corpus, unavailable
from tests.support.run import cli

_FLAGS = ("--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND")
ROWS = "#task-table tbody tr"


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unavailable("Chromium is not installed; scripts/backends.sh installs it")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@pytest.fixture
def opened(chromium):
    """Opens a page's source as a file. A script's error or a breach of policy fails the test."""
    contexts, errors = [], []

    def open_page(source, anchor="", width=1280, **options):
        path = Path(f"{len(contexts)}.html").resolve()
        path.write_text(source, encoding="utf-8")
        contexts.append(chromium.new_context(viewport={"width": width, "height": 800}, **options))
        page = contexts[-1].new_page()
        page.asked = []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda said: "Content Security" in said.text and errors.append(said))
        page.goto(path.as_uri() + anchor)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


@cache
def reported(*flags):
    return cli("report", corpus("claude-code"), *flags).stdout


@pytest.fixture
def real():
    return reported("--format", "html")


def asked(*flags):
    return json.loads(reported(*flags, "--json"))


def headline(page, name):
    return page.locator(f".headline [data-sum={name}] dd")


def charted(page, unit):
    amounts = "bars => bars.map(bar => +bar.style.getPropertyValue('--amount'))"
    return sum(page.eval_on_selector_all(f"figure[data-unit={unit}] .bar i", amounts))


def test_the_script_passes_the_type_checker():
    """It is shipped as it is written."""
    script = Path(reports.__file__).with_name("formats") / "templates/page.js"
    flags = "--noEmit", "--allowJs", "--checkJs", "--strict", "--target", "es2022"

    result = subprocess.run(
        [installed("typescript/node_modules/.bin/tsc"), *flags, script], capture_output=True
    )

    assert (result.returncode, result.stdout) == (0, b"")


def test_a_request_would_be_seen(opened):
    """The check below can fail."""
    assert opened('<img src="seen.png">').asked[1].endswith("/seen.png")


def test_text_stays_text(opened):
    """Hostile words load and run nothing and read the same, even with the policy taken away."""
    words = "\"'></style></script><img src=a><script>document.title='x'</script><!--"
    source, policies = re.subn(
        r'<meta http-equiv="Content-Security-Policy".*', "", reports.page(everywhere(words))
    )

    page = opened(source)
    page.fill("[name=search]", "<img src=a>")
    page.click(f"{ROWS} a")
    page.click(".unfold")

    expect(page.locator("dialog .span").last).to_contain_text(words)
    assert (policies, len(page.asked), page.locator("img").count()) == (1, 1, 0)
    assert page.title().startswith("Session report")


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({"project": "deep-manifest"}, ("--project", "deep-manifest")),
        (
            {"from": "2025-11-24", "to": "2025-11-30"},
            ("--since", "2025-11-24", "--until", "2025-11-30"),
        ),
        ({"search": "websearch"}, ("--tool", "WebSearch")),
    ],
)
def test_totals_and_charts_follow_the_filters(fields, flags, real, opened):
    """They agree with the command that has the same filter, and come back when it is cleared."""
    page, wanted = opened(real), asked(*flags)["summary"]
    whole = headline(page, "cost").inner_text()

    for name, value in fields.items():
        (page.select_option if name == "project" else page.fill)(f"[name={name}]", value)

    assert wanted["tasks"] > 0
    expect(headline(page, "tasks")).to_have_text(str(wanted["tasks"]))
    expect(headline(page, "cost")).to_have_text(f"${wanted['estimated_cost_usd']:.2f}")
    assert charted(page, "usd") == pytest.approx(wanted["estimated_cost_usd"], abs=1e-4)
    assert charted(page, "tokens") == wanted["tokens"]
    page.click("[type=reset]")
    expect(headline(page, "cost")).to_have_text(whole)


def test_sorting(real, opened):
    """The dearest task comes first, and a heading sorts all tasks and not only those in view."""
    page, tasks = opened(real), asked()["tasks"]
    expect(page.locator(f"{ROWS} .cost").first).to_have_text("$11.55")

    page.click("#task-table th:has-text('Started') button", click_count=2)

    expect(page.locator(f"{ROWS} a").first).to_have_attribute("href", f"#{tasks[-1]['trace_id']}")


def test_every_task_has_an_anchor(real, opened):
    """It opens that task's trace, also after a reload, and is dropped when the trace is closed."""
    ids = [row["trace_id"] for row in asked()["tasks"]]
    page = opened(real)
    visit = """async id => {
        location.hash = id
        await new Promise(done => addEventListener("hashchange", done, { once: true }))
        return document.querySelectorAll(`dialog[open] [id='${id}'] .span:not(.head)`).length
    }"""

    assert all(page.evaluate(visit, one) for one in ids)
    page.reload()
    expect(page.locator("dialog code")).to_have_text(ids[-1])
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile(ids[-1]))


@pytest.mark.parametrize("width", [1280, 360])
def test_cost_is_in_view(width, real, opened):
    """In every table and in a trace, with no sideways scrolling of the page."""
    page = opened(real, width=width)
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"

    assert 0 < max(page.eval_on_selector_all("th.cost", edges)) <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.click(f"{ROWS} a")
    page.click(".unfold")
    assert 0 < max(page.eval_on_selector_all("dialog .span > :last-child", edges)) <= width


def test_the_costliest_trace(real, opened):
    """It opens on its causes and folded stages, and holds every call with its dollars."""
    page = opened(real)
    page.click(f"{ROWS} a")
    trace = page.inner_text("dialog code")
    shown = json.loads(cli("show", trace, corpus("claude-code"), "--json").stdout)
    calls = [span for span in shown["spans"] if span["role"] == "model_call"]

    expect(page.locator("dialog li")).to_have_text(shown["why"])
    assert 5 < page.locator("dialog .span").count() <= 40
    page.click(".unfold")

    dollars = page.locator("dialog .span:has(i.model) > :last-child").all_inner_texts()
    assert len(dollars) == len(calls) > 100
    assert sum(float(text[1:]) for text in dollars) == pytest.approx(11.55, abs=0.01)


def test_a_failure_is_whole_on_request(opened):
    """The cause is often at the end of a long message."""
    message = "Collecting tests\n" * 200 + "ImportError: no module named shop"
    work = task(0, 9, tool("Bash", 0, 1, error="x", error__message=message), content="full")
    page = opened(reports.page([work]), f"#{work.trace_id.hex()}")
    expect(page.locator("dialog pre")).to_be_hidden()

    page.click("dialog .wrong summary")

    assert page.inner_text("dialog pre") == message


def test_a_period_that_cuts_a_task(opened):
    """Its row has the same cost as the total, beside that of the whole task."""
    flags = "--since", "2026-02-11T22:45:00Z", "--until", "2026-02-11T23:30:00Z"
    source = reported(*flags, "--format", "html")

    for scripts in (True, False):
        page = opened(source, java_script_enabled=scripts)

        cells = page.locator(f"{ROWS} .cost").all_inner_texts()
        parts = [float(re.match(r"<?\$([\d.]+)", cell)[1]) for cell in cells if cell != "-"]
        assert any(cell.endswith(" of $11.55") for cell in cells)
        assert sum(parts) == pytest.approx(
            float(page.inner_text("[data-sum=cost] dd")[1:]), abs=0.02
        )
        assert page.is_visible("#cut")


def test_show_more_by_keyboard(opened):
    """The focus moves to the first new row, in the table of tasks and in the others."""
    tasks = [task(n * DAY, n * DAY + 1, chat(0, 1, f"m{n}", output=1)) for n in range(70)]
    page = opened(reports.page(tasks))

    page.press("#more", "Enter")
    expect(page.locator(f"{ROWS} a").nth(50)).to_be_focused()
    expect(page.locator(":focus")).to_be_in_viewport()
    page.press("#models input", "Space")
    expect(page.locator("#models tbody tr").nth(10)).to_be_focused()
    expect(page.locator(":focus")).to_be_in_viewport()


def test_with_scripts_off(real, opened):
    """The figures, the charts and the tasks are there, and no control that would do nothing."""
    page, wanted = opened(real, java_script_enabled=False), asked()

    assert (
        page.inner_text("[data-sum=cost] dd") == f"${wanted['summary']['estimated_cost_usd']:.2f}"
    )
    assert page.locator(ROWS).count() == len(wanted["tasks"])
    assert max(bar.bounding_box()["height"] for bar in page.locator(".bar i:visible").all()) > 50
    assert not page.is_visible("#filters")


def test_show_draws_a_session(opened):
    """Its tasks are all on the page, in the order in which they began."""
    tasks = asked("--project", "deep-manifest")["tasks"][::-1]
    tasks = [row for row in tasks if row["session"] == tasks[-1]["session"]]
    flags = tasks[0]["session"], corpus("claude-code"), "--format", "html"

    headings = opened(cli("show", *flags).stdout).locator("article h2").all_inner_texts()

    assert [one[:16] for one in headings] == [r["started"][:16].replace("T", " ") for r in tasks]


def test_compressed_traces(opened, monkeypatch):
    """A link opens its trace, and search looks in the traces, as on a small page."""
    monkeypatch.setattr(page_data, "PLAIN_BYTES", 0)
    tasks = [task(0, 9, tool(name, 0, 1)) for name in ("Zäge", "Hammer")]
    source = reports.page(tasks)

    page = opened(source, f"#{tasks[0].trace_id.hex()}")

    assert "execute_tool Zäge" not in source
    expect(page.locator("dialog .span").last).to_contain_text("execute_tool Zäge")
    page.click("dialog > button")
    page.fill("[name=search]", "execute_tool zäge")
    expect(page.locator(f"{ROWS} a")).to_have_attribute("href", f"#{tasks[0].trace_id.hex()}")

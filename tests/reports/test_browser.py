import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from otel_bridge.reports import page
from tests.reports.test_formats import Parsed, everywhere
from tests.support.data import SAMPLES, unavailable
from tests.support.run import cli

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *("--virtual-time-budget=2000", "--dump-dom"),
)


class Browser:
    """Chromium, and a loopback server for the folder that it is shown."""

    def __init__(self, program, folder):
        self.program, self.folder, self.requests = program, folder, []
        requests = self.requests

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_):
                requests.append(self.path)

            def log_error(self, *_):
                """A missing file is a request like any other."""

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self.origin = f"http://127.0.0.1:{self.server.server_port}"

    def open(self, source):
        """The document once it has loaded, and every address that it asked for, anywhere."""
        (self.folder / "page.html").write_text(source)
        log = self.folder / "net.json"
        own = f"--user-data-dir={self.folder / 'profile'}", f"--log-net-log={log}"
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        command = [self.program, *_FLAGS, *own, *as_root, f"{self.origin}/page.html"]
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=180)
        events = (event.get("params", {}) for event in json.loads(log.read_text())["events"])
        asked = {e["url"] for e in events if e.get("initiator") == self.origin and "url" in e}
        return result.stdout, asked


@pytest.fixture
def browser(tmp_path):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unavailable("Chromium is not installed; scripts/backends.sh installs it")
    made = Browser(program, tmp_path)
    thread = threading.Thread(target=made.server.serve_forever)
    thread.start()
    yield made
    made.server.shutdown()
    made.server.server_close()
    thread.join()


def test_a_request_would_be_seen(browser):
    """The check below can fail: a page with a picture is caught both ways."""
    _, asked = browser.open('<img src="/seen.png">')

    assert f"{browser.origin}/seen.png" in asked
    assert "/seen.png" in browser.requests


@pytest.mark.parametrize("hostile", [False, True])
def test_the_page_makes_no_request(browser, hostile):
    """It loads nothing and has no script, even with its content policy taken away."""
    words = "\"'></style><img src=/a><script src=/b></script>"
    source = (
        page(everywhere(words)) if hostile else cli("report", SAMPLES, "--format", "html").stdout
    )
    source, policies = re.subn(r'<meta http-equiv="Content-Security-Policy".*', "", source)

    document, asked = browser.open(source)

    assert (policies, asked, browser.requests) == (1, set(), ["/page.html"])
    parsed = Parsed(document)
    assert {"svg", "table", "details"} <= parsed.tags
    assert not parsed.tags & {"script", "img"}
    ids = {f"#{value}" for name, value in parsed.attributes if name == "id"}
    assert {value for name, value in parsed.attributes if name == "href"} <= ids | {"data:,"}


def test_a_narrow_window(browser):
    """With every fold open, a phone's width needs no sideways scrolling outside the tables."""
    source = cli("report", SAMPLES, "--format", "html").stdout
    (browser.folder / "inner.html").write_text(source.replace("<details>", "<details open>"))
    measure = "const e = this.contentDocument.documentElement; "
    measure += "document.title = [e.scrollWidth - e.clientWidth, e.querySelectorAll('h1').length]"

    document, _ = browser.open(f'<iframe src="inner.html" width="360" onload="{measure}"></iframe>')

    assert "<title>0,1</title>" in document

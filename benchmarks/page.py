"""Measures the report page of many tasks: its size, and how long Chromium takes to open it."""

import argparse
import shutil
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from benchmarks.copies import multiply
from benchmarks.measure import BRIDGE, measure, scratch_home

_FLAGS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]


def _timings(path: Path) -> tuple[float, float, str]:
    """Seconds until the table is drawn and for a first search, and the table's note."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_FLAGS)
        page, drawn = browser.new_page(), "new Promise(requestAnimationFrame)"
        began = time.perf_counter()
        page.goto(path.as_uri())
        page.evaluate(drawn)
        opened, note = time.perf_counter(), page.inner_text("#tasks .note")
        page.fill("[name=search]", "bash")
        page.evaluate(drawn)
        return opened - began, time.perf_counter() - opened, note


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.page", description=__doc__)
    parser.add_argument("logs", type=Path, help="a folder of logs")
    parser.add_argument("--copies", type=int, default=1, help="of the logs, each with its own ids")
    args = parser.parse_args()
    with scratch_home() as home:
        multiply(args.logs, home / "logs", args.copies)
        made = measure([BRIDGE, "report", "logs", "-o", "page.html"], home)
        opening, searching, notes = zip(
            *[_timings(home / "page.html") for _ in range(5)], strict=True
        )
        size = (home / "page.html").stat().st_size / 1e6
    print(
        f"{size:.1f} MB, written in {made.seconds:.1f} s with {made.megabytes:.0f} MB. {notes[0]}"
    )
    print(f"Opens in {median(opening):.2f} s. A first search takes {median(searching):.2f} s.")


if __name__ == "__main__":
    main()

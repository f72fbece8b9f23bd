"""Where an answer goes, and in which format."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_bridge.cli.asking import choice, option
from otel_bridge.cli.terminal import warn
from otel_bridge.errors import BridgeError, SettingsError
from otel_bridge.settings.values import expanded

if TYPE_CHECKING:
    from otel_bridge.reports.kinds import Built

FORMATS = ("text", "markdown", "html", "json", "csv")
_ENDINGS = {
    **dict.fromkeys((".txt", ".text", ".log"), "text"),
    **dict.fromkeys((".md", ".markdown"), "markdown"),
    **dict.fromkeys((".html", ".htm"), "html"),
    **dict.fromkeys((".yml", ".yaml"), "prometheus"),
    ".json": "json",
    ".csv": "csv",
}
# No --format makes a file that the programs for these endings could open.
_BINARY = (".xlsx", ".xls", ".ods", ".pdf", ".docx", ".doc", ".parquet", ".png")
# Each may need its log read again.
_MOST_TITLES = 40
_OUTPUT = "Write here, for the owner only. Default: standard output."
File = Annotated[str | None, option("FILE", _OUTPUT, "--output", "--out", "-o")]


def format_option(formats: Sequence[str]) -> object:
    listed = f"{', '.join(formats[:-1])} or {formats[-1]}"
    return option("FORMAT", f"{listed}. Default: by --output's ending, else text.", "--format")


class Output:
    """Raises SettingsError for what cannot be written, so make it before any log is read."""

    def __init__(
        self, file: str | None, form: str | None, as_json: bool, formats: Sequence[str] = FORMATS
    ) -> None:
        self._path = None if file in (None, "-") else expanded(file)
        if self._path and self._path.is_dir():
            raise SettingsError(f"--output: {file} is a folder; name a file")
        form = None if form is None else choice("--format", form, formats)
        if as_json and form not in (None, "json"):
            raise SettingsError(f"--json and --format {form} ask for different things")
        ending = Path(file or "").suffix.lower()
        self.form = "json" if as_json else form or (_ENDINGS.get(ending, "") if ending else "text")
        if self.form not in formats or ending in _BINARY:
            known = ", ".join(ending for ending, form in _ENDINGS.items() if form in formats)
            raise SettingsError(f"--output: cannot write a {ending} file; use one of {known}")

    @property
    def is_file(self) -> bool:
        return self._path is not None

    def write(self, text: str) -> None:
        if not self._path:
            # A document is UTF-8 whatever the terminal is.
            typer.echo(text if self.form == "text" else text.encode(), nl=False)
            return
        from otel_bridge.system.files import write_private

        # Without a byte order mark, Excel takes a file to be in the system's old code page.
        marked = self.form == "csv" and not text.isascii()
        try:
            write_private(self._path, text.encode("utf-8-sig" if marked else "utf-8"))
        except OSError as error:
            raise BridgeError(f"cannot write {self._path}: {error.strerror}") from error
        warn(f"Wrote {self._path}")

    def rendered(self, built: "Built", table: str, every_row: bool = False) -> str:
        """CSV holds only the one `table`."""
        from otel_bridge.reports.topics.tasks import add_titles

        report, work = built.report, built.work
        # A terminal keeps nothing, so its lists have titles unless all text is turned off.
        watched = self.form == "text" and not self._path and sys.stdout.isatty()
        if work and (work.content == "full" or (watched and work.content != "none")):
            cut = self.form == "text" and not (every_row and work.content == "full")
            add_titles(work, report, _MOST_TITLES if cut else None)
        if self.form == "json":
            return json.dumps(report.to_dict(), indent=2) + "\n"
        if self.form == "html":
            from otel_bridge.reports.formats import html

            return html.render(built)
        if self.form == "csv":
            from otel_bridge.reports.formats import csv

            sections = {section.key: section for section in report.sections}
            return csv.render(sections[choice("--table", table, sections)])
        if self.form == "markdown":
            from otel_bridge.reports.formats import markdown

            return markdown.render(report)
        from otel_bridge.reports.formats import text

        return text.render(report, most=None) if every_row else text.render(report)

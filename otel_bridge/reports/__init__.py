"""Figures from prepared tasks, and their renderings. Nothing here reads a log or prints."""

from collections.abc import Iterable

from otel_bridge.model import Task


def page(tasks: Iterable[Task]) -> str:
    """The session report of some prepared tasks, as one self-contained HTML page."""
    from otel_bridge.reports.formats import html
    from otel_bridge.reports.kinds import Context, build
    from otel_bridge.reports.work import Work

    return html.render(build("session", Work.of(tasks), Context()))

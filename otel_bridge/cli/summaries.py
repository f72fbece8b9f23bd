"""A run's summary in words."""

from collections.abc import Iterator, Mapping

from otel_bridge.cli.terminal import problem_lines, say, say_json, warn
from otel_bridge.export.exporter import Delivery
from otel_bridge.otlp.signals import UNITS
from otel_bridge.pipeline.summary import Example, Summary
from otel_bridge.reports.words import counted
from otel_bridge.settings import Settings

_FEW = 2


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def _example(example: Example, ui_url: str | None) -> str:
    where = f"{ui_url}/trace/{example.trace_id}" if ui_url else example.trace_id
    errors = f", {counted(example.errors, 'errors')}" if example.errors else ""
    return f"{where}  {example.name} ({_duration(example.seconds)}{errors})"


def _delivery(delivery: Delivery, dry_run: bool) -> tuple[str, str]:
    if dry_run:
        return "Dry run", f"nothing went to {delivery.destination} ({delivery.signal})"
    units = next(unit for signal, unit in UNITS.items() if signal == delivery.signal)
    parts = [f"{counted(delivery.delivered, units)} to {delivery.destination}"]
    for number, words in (
        (delivery.drained, "of them from the fallback"),
        (delivery.kept, "kept in the fallback"),
        (delivery.rejected, "rejected"),
        (delivery.lost, "neither sent nor stored"),
    ):
        if number:
            parts.append(f"{number:,} {words}")
    if delivery.verified:
        parts.append("the oldest and the newest were read back")
    if delivery.too_old:
        parts.append(f"{counted(delivery.too_old, 'tasks')} too old for it")
    if delivery.too_old_before:
        parts.append(f"earlier runs left out {counted(delivery.too_old_before, 'old tasks')}")
    if delivery.refused_files:
        parts.append(f"{counted(delivery.refused_files, 'files')} of refused data set aside")
    return "Sent" if "://" in delivery.destination else "Wrote", "; ".join(parts)


def _figures(summary: Summary) -> Iterator[tuple[str, str]]:
    tokens = summary.tokens
    calls = counted(summary.model_calls, "model calls")
    calls += ", " + counted(summary.tool_calls, "tool calls")
    yield "Traces", f"{summary.traces:,} with {counted(summary.spans, 'spans')} ({calls})"
    if summary.first_time and summary.last_time:
        days = dict.fromkeys((summary.first_time[:10], summary.last_time[:10]))
        yield "Dates", f"{' to '.join(days)} (UTC)"
    if not (tokens.input or tokens.output):
        if summary.model_calls:
            yield "Tokens", "not recorded"
        return
    parts = f"{tokens.uncached_input:,} uncached, {tokens.cache_write:,} cache write"
    parts += f", {tokens.cache_read:,} cache read"
    yield "Tokens", f"{tokens.input:,} in ({parts})"
    yield "", f"{tokens.output:,} out"
    if low := summary.lower_bound_calls:
        yield "", f"The tokens of {counted(low, 'model calls')} are a lower bound."
    unpriced = ", ".join(summary.unpriced_models)
    cost = f"${summary.cost_usd:,.2f} estimated" if summary.cost_usd or not unpriced else "unknown"
    yield "Cost", cost + (unpriced and f"; no price for {unpriced}")


def _skipped(skipped: Mapping[str, int], verbose: bool) -> list[str]:
    """Whole tasks that were left out are always named. Most other records are only noise."""
    shown = {why: n for why, n in skipped.items() if verbose or why.startswith("tasks ")}
    if len(skipped) - len(shown) <= _FEW:
        shown = dict(skipped)
    lines = [f"{reason}: {count:,}" for reason, count in shown.items()]
    if rest := [count for reason, count in skipped.items() if reason not in shown]:
        lines.append(f"{sum(rest):,} records of {len(rest)} kinds, which --verbose lists")
    return lines


def _rows(summary: Summary, ui_url: str | None, verbose: bool) -> Iterator[tuple[str, str]]:
    unchanged = f" ({summary.unchanged_files:,} unchanged)" if summary.unchanged_files else ""
    yield "Files", f"{summary.files:,}{unchanged}"
    if summary.traces:
        yield from _figures(summary)
    elif any(delivery.too_old for delivery in summary.deliveries):
        yield "Traces", "none that the backend would take"
    elif summary.unchanged_files or summary.already_sent:
        yield "Traces", "nothing new"
    if summary.already_sent:
        yield "Known", f"{counted(summary.already_sent, 'tasks')} sent before, or copied"
    if summary.held_back:
        yield "Held back", f"{counted(summary.held_back, 'tasks')} still running (see --settle)"
    if summary.unreadable:
        yield "Unreadable", counted(summary.unreadable, "records")
    for delivery in summary.deliveries:
        yield _delivery(delivery, summary.dry_run)
    most = None if verbose else 1
    for title, lines in (
        ("Skipped", _skipped(summary.skipped, verbose)),
        ("Slowest", [_example(example, ui_url) for example in summary.slowest[:most]]),
        ("Errors", [_example(example, ui_url) for example in summary.failed[:most]]),
    ):
        for index, line in enumerate(lines):
            yield "" if index else title, line


def plain_remarks(summary: Summary) -> list[str]:
    return [remark for remark in summary.remarks if remark not in summary.warnings]


def troubles(summary: Summary) -> Iterator[str]:
    yield from summary.warnings
    yield from problem_lines(summary.problems, summary.unreadable)
    for delivery in summary.deliveries:
        yield from delivery.messages


def show(
    summary: Summary, settings: Settings, as_json: bool, quiet: bool, verbose: bool = False
) -> None:
    if as_json:
        say_json(summary.to_dict())
    elif not quiet:
        say(
            *(f"{title:<11}{text}" for title, text in _rows(summary, settings.ui_url, verbose)),
            *plain_remarks(summary),
        )
        endpoint = settings.endpoints.get("traces")
        sent = endpoint and any(
            d.delivered for d in summary.deliveries if d.destination == endpoint.url
        )
        if endpoint and sent and summary.first_time and (advice := endpoint.backend.finding):
            say(advice.format(date=summary.first_time[:10]))
    warn(*dict.fromkeys(troubles(summary)))
    if summary.exit_code and (quiet or as_json):
        warn(*plain_remarks(summary))


def one_line(summary: Summary) -> str:
    """A pass of `watch`."""
    if not summary.deliveries:
        return f"Read {counted(summary.files - summary.unchanged_files, 'files')}; nothing is sent."
    deliveries = (" ".join(_delivery(d, summary.dry_run)) for d in summary.deliveries)
    return f"{counted(summary.traces, 'traces')}. {'. '.join(deliveries)}."

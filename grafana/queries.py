"""PromQL for gauges whose every sample is an amount."""

# One number for the dashboard's whole range.
RANGE = "[$__range]"
# One number for each step of a chart. The window is exactly the step, so each sample is counted
# once. It looks forward because Grafana ends a chart on the last whole step, which hides today.
STEP = "[$__interval] offset -$__interval"

# The dashboards' filters. Each offers only what those before it leave.
FILTERS = ("team", "user", "source", "repo", "project", "agent")
MACHINE_FILTERS = FILTERS[:2]


def filtered(labels) -> str:
    return ", ".join(f'{label}=~"${label}"' for label in labels)


def total(metric: str, where: str = "", *, by: str = "", over: str = RANGE) -> str:
    selector = ", ".join(filter(None, (filtered(FILTERS), where)))
    grouping = f" by ({by}) " if by else ""
    return f"sum{grouping}(sum_over_time(agentic_{metric}{{{selector}}}{over}))"


def ratio(part: str, whole: str) -> str:
    """A part that has no samples is zero, not a gap, wherever the whole has some."""
    return f"({part} or 0 * {whole}) / {whole}"


def share(metric: str, part: str, whole: str = "", *, by: str = "", over: str = RANGE) -> str:
    return ratio(total(metric, part, by=by, over=over), total(metric, whole, by=by, over=over))


def top(query: str) -> str:
    return f"sort_desc(topk(10, {query}))"


def duration_quantile(quantile: float, role: str, *, by: str = "", over: str = RANGE) -> str:
    buckets = total("duration_bucket", f'role="{role}"', by=f"le, {by}" if by else "le", over=over)
    return f"histogram_quantile({quantile}, {buckets})"


def latest(metric: str, by: str = "machine, user", within: str = "30d") -> str:
    """What each machine last said of its health, by default as long as the alert remembers."""
    selector = f"otel_bridge_watch_{metric}{{{filtered(MACHINE_FILTERS)}}}"
    return f"max by ({by}) (last_over_time({selector}[{within}]))"

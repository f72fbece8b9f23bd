"""Whether coordinators hand out as much work as they should."""

from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.topics import delegation
from otel_bridge.reports.work import Work


def build(work: Work, context: Context) -> Built:
    return report("delegation", work, delegation.sections(work))

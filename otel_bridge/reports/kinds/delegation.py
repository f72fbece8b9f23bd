"""Whether coordinators hand out as much work as they should."""

from otel_bridge.reports.kinds import Built, Context
from otel_bridge.reports.tally import Tally
from otel_bridge.reports.work import Work


def build(work: Work, context: Context) -> Built:
    tally = Tally.of(work)
    return tally.built("delegation", tally.delegation.sections(), [])

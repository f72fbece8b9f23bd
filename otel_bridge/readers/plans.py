"""How much of a subscription's limits is used, for the logs that tell."""

from otel_bridge.model import Attributes


def plan_use(window: str, percent: object, minutes: object, resets_at: object) -> Attributes:
    """The attributes for the primary or the secondary limit. `resets_at` is in Unix seconds."""
    if not isinstance(percent, int | float) or not 0 <= percent < 10**6:
        return {}
    found: Attributes = {f"agentic.plan.{window}.used_percent": round(float(percent), 2)}
    for name, value in (("window_minutes", minutes), ("resets_at", resets_at)):
        if isinstance(value, int):
            found[f"agentic.plan.{window}.{name}"] = value
    return found

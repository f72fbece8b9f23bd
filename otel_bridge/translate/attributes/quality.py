"""Factory runs, skill logs, contracts and rubrics"""

from otel_bridge.translate.attributes.declare import Attribute as A
from otel_bridge.translate.attributes.declare import EventName as E

# fmt: off
ATTRIBUTES: tuple[A, ...] = (
)

EVENTS: tuple[E, ...] = (
)
# fmt: on

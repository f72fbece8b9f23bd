"""The fields of each audit record as a flat list. A dotted name is a field inside an object."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, TypeAlias, get_args, get_origin

from otel_bridge.audit import records
from otel_bridge.audit.records import MODELS, Also, Record, SentAs
from otel_bridge.audit.types import Forgiving, Word

# A record's valid fields by name. Times are nanoseconds.
Values: TypeAlias = dict[str, Any]
# The key in Values for everything that the schema has no place for, as it was written.
EXTRA = "+"
STRATEGIES = "feedback_loop_metrics.strategy_effectiveness.per_strategy"
ORCHESTRATION_DECISIONS = get_args(records.OrchestrationDecision)


class Field(NamedTuple):
    """One field. For the type "records", `choices` holds the kind of the items."""

    name: str
    type: str
    attribute: str | None
    required: bool
    choices: tuple[str, ...]
    aliases: tuple[str, ...]
    annotation: Any


def _fields(model: type[Record]) -> Iterator[Field]:
    for name, info in model.model_fields.items():
        owner: Any = next(base for base in model.__mro__ if name in base.__annotations__)
        annotation, required = owner.__annotations__[name], info.is_required()
        annotation = annotation if required else get_args(annotation)[0]
        base, *marks = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
        if isinstance(base, type) and issubclass(base, Record):
            for inner in _fields(base):
                aliases = (inner.name,) * base.bare + inner.aliases
                yield inner._replace(name=f"{name}.{inner.name}", aliases=aliases)
            continue
        by_type = {type(mark): mark for mark in marks}
        if Word in by_type:
            kind, choices = "word", get_args(base)
        elif Forgiving in by_type:
            kind, choices = by_type[Forgiving].kind, ()
        else:
            kind, choices = "records", (get_args(base)[0].__name__.lower(),)
        usual = None if kind in ("time", "records") else f"{owner.prefix}.{name}"
        (attribute,), (also,) = by_type.get(SentAs, [usual]), by_type.get(Also, [""])
        yield Field(name, kind, attribute, required, choices, tuple(also.split()), annotation)


KINDS = {kind: tuple(_fields(model)) for kind, model in MODELS.items()}
FRONT_MATTER = tuple(_fields(records.FrontMatter))

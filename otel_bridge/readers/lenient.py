"""A typed record from an object that does not fit its type as it stands."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold, to_boolean, to_integer, to_number
from otel_bridge.inputs.jsonl import Object, PartlyReadError
from otel_bridge.inputs.times import parse_time, to_datetime

T = TypeVar("T")
_MAX_FAULTS = 5
FIRST_MILLISECOND = 10**11
_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)
# Which member of a union takes a value of each JSON type.
_TAKERS: dict[type, tuple[type, ...]] = {
    dict: (inspect.StructType, inspect.DictType),
    list: (inspect.ListType,),
    str: (inspect.StrType,),
    bool: (inspect.BoolType,),
    int: (inspect.IntType, inspect.FloatType),
    float: (inspect.FloatType, inspect.IntType),
}


def conform(shape: type[T], found: Object, diagnostics: Diagnostics) -> T:
    """Read keys in any letter case, numbers as text, and times in any form.

    A field that cannot be read is left out, and PartlyReadError carries the rest. If that field
    is required, the record is lost, and the error is a plain ValueError.
    """
    reading = _Reading(diagnostics)
    record: T = reading.value(_type_info(shape), found, "")
    if reading.faults:
        raise PartlyReadError("; ".join(reading.faults[:_MAX_FAULTS]), record)
    return record


class _Reading:
    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self.faults: list[str] = []

    def value(self, kind: inspect.Type, value: Any, path: str) -> Any:
        if isinstance(kind, inspect.Metadata):
            kind = kind.type
        if isinstance(kind, inspect.UnionType):
            takers = _TAKERS.get(type(value), (inspect.NoneType,))
            kind = next((one for one in kind.types if isinstance(one, takers)), kind.types[0])
        if isinstance(kind, inspect.StructType):
            return self._struct(kind, value, path)
        if isinstance(kind, inspect.ListType):
            return self._list(kind, value, path)
        if isinstance(kind, inspect.DictType):
            if not isinstance(value, dict):
                raise ValueError("is not an object")
            return {key: self.value(kind.value_type, item, path) for key, item in value.items()}
        return self._scalar(kind, value)

    def _scalar(self, kind: inspect.Type, value: Any) -> Any:
        if isinstance(kind, inspect.IntType) and kind.ge == FIRST_MILLISECOND:
            return 0 if value == 0 else parse_time(value, self._diagnostics) // 10**6
        if isinstance(kind, inspect.IntType | inspect.FloatType):
            number = to_integer(value) if isinstance(kind, inspect.IntType) else to_number(value)
            if (kind.ge is not None and number < kind.ge) or (kind.le and number > kind.le):
                raise ValueError("is out of range")
            return number
        if isinstance(kind, inspect.StrType):
            # A whole number can be an id, but a fraction has lost its digits as written.
            if isinstance(value, dict | list | float):
                raise ValueError("is not text")
            return str(value)
        if isinstance(kind, inspect.BoolType):
            return to_boolean(value)
        if isinstance(kind, inspect.DateTimeType):
            return to_datetime(parse_time(value, self._diagnostics))
        return msgspec.Raw(msgspec.json.encode(value)) if type(kind) is inspect.RawType else value

    def _list(self, kind: inspect.ListType, value: Any, path: str) -> list[Any]:
        if not isinstance(value, list):
            raise ValueError("is not a list")
        items = []
        for item in value:
            try:
                items.append(self.value(kind.item_type, item, path))
            except ValueError as error:
                self.faults.append(f"{path.rstrip('.')}: {error}")
        return items

    def _struct(self, kind: inspect.StructType, value: Any, path: str) -> Any:
        if not isinstance(value, dict):
            raise ValueError("is not an object")
        exact, values = kind.cls.__struct_encode_fields__, {}
        given = {fold(key): item for key, item in value.items() if key not in exact}
        for field in kind.fields:
            name = field.encode_name
            item = value[name] if name in value else given.get(fold(name))
            cause = "is missing"
            if item is not None and item != "":
                try:
                    values[field.name] = self.value(field.type, item, f"{path}{name}.")
                    continue
                except ValueError as error:
                    cause = str(error)
            if field.required:
                if not getattr(field.type, "includes_none", False):
                    raise ValueError(f"{name}: {cause}")
                values[field.name] = None
            if cause != "is missing":
                self.faults.append(f"{path}{name}: {cause}")
        return kind.cls(**values)

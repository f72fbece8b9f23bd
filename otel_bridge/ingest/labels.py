"""Tells what kind of log each file is."""

from collections.abc import Sequence

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history.catalog import NOT_A_LOG, Found, Labelled
from otel_bridge.inputs.files import READ_ERRORS, LogFile, describe
from otel_bridge.inputs.head import Head
from otel_bridge.model import ids
from otel_bridge.sources import recognise


def _label(file: LogFile, diagnostics: Diagnostics) -> Labelled:
    head = Head(file)
    claim = recognise(head, diagnostics) if head.data else None
    if claim is None:
        return Labelled(NOT_A_LOG)
    name, label = claim
    keys = b"".join([ids.span_id(f"{name} {key}") for key in label.keys])
    return Labelled(name, keys, min(max(label.start, 0), 2**63 - 1))


def label_files(files: Sequence[Found]) -> tuple[list[tuple[int, int, Labelled]], Diagnostics]:
    """The id, stamp and label of each file. One that gave trouble has none, and is tried again."""
    labelled, diagnostics = [], Diagnostics()
    for found in files:
        own = Diagnostics()
        try:
            label = _label(found.file, own)
        except READ_ERRORS as error:
            own.bad(found.file.name, 0, f"cannot be read: {describe(error)}")
        else:
            if label.source or not (own.unreadable or own.remarks):
                labelled.append((found.id, found.stamp, label))
        diagnostics.merge(own)
    return labelled, diagnostics

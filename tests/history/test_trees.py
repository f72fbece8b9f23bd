"""The stored form of a task."""

import json
import shutil
from contextlib import closing

import msgspec
import pytest

from otel_bridge import model
from otel_bridge.history import tree_format
from otel_bridge.history.store import History
from otel_bridge.history.trees import unpack
from tests.support.data import DATA


def as_frozen(value, frozen):
    """A part of a task as JSON, without the fields that were added since."""
    if isinstance(value, msgspec.Struct):
        return {name: as_frozen(getattr(value, name), part) for name, part in frozen.items()}
    if isinstance(value, list | tuple):
        return [as_frozen(*pair) for pair in zip(value, frozen, strict=True)]
    return value.hex() if isinstance(value, bytes) else value


@pytest.mark.parametrize(
    "name", ["release-0.2/history", "release-0.2/history-of-cases", "release-0.3/history"]
)
def test_stored_trees_mean_what_they_meant(name, tmp_path):
    """Every field of every span, event and link is as its release decoded it."""
    frozen = list(map(json.loads, (DATA / f"{name}-trees.jsonl").read_text().splitlines()))
    path = tmp_path / "history.sqlite"
    shutil.copy(DATA / f"{name}.sqlite", path)

    with closing(History(path)) as history:
        trees = history.db.query(
            "SELECT tree FROM versions UNION SELECT tree FROM tasks WHERE tree NOT NULL"
        )

    assert as_frozen([unpack(tree) for (tree,) in trees], frozen) == frozen


@pytest.mark.parametrize("kind", ["Task", "Node", "Usage", "Event", "Link"])
def test_every_field_of_the_model_is_stored(kind):
    """A field that is added to the model is added to tree_format.py too."""
    fields = [set(getattr(module, kind).__struct_fields__) for module in (model, tree_format)]

    assert fields[0] == fields[1]

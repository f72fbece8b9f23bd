import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data"
SAMPLES = DATA / "samples"


def unavailable(reason):
    """Skip on a developer's machine; fail in CI, which must have everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def corpus(part, of="corpus"):
    """A folder of the real public logs, which are kept outside the project."""
    path = ROOT.parent / "shared" / of / part
    if not path.exists():
        unavailable(f"the corpus of real logs is not at {path}")
    return path


def assert_golden(name, actual):
    path = DATA / "golden" / f"{name}.json"
    if os.environ.get("UPDATE_GOLDEN"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(actual, indent=1, sort_keys=True) + "\n")
    assert actual == json.loads(path.read_text())

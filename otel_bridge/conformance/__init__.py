"""What every source must do, checked on a sample of its own logs.

from otel_bridge.conformance import CHECKS, check

@pytest.mark.parametrize("name", CHECKS)
def test_conformance(name):
    check(name, "my-agent", "tests/sample")
"""

import tempfile
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from otel_bridge.conformance import checks
from otel_bridge.conformance.trial import ConformanceError, Trial

__all__ = ["CHECKS", "ConformanceError", "check"]

CHECKS = ("reading", "growth", "copies", "order", "damage", "privacy", "unfinished", "others")


def check(
    name: str, source: str, sample: str | PathLike[str], *, private: Iterable[str] = ()
) -> bool:
    """Run one of CHECKS on an installed source, with a file or folder of its undamaged logs.

    `private` is text in the sample that may leave only at --content full. Raises ConformanceError.
    Returns False if the sample gave the check nothing to try, such as a tool call to cut short.
    """
    if name not in CHECKS:
        raise ValueError(f"there is no check called {name!r}; choose from {', '.join(CHECKS)}")
    with tempfile.TemporaryDirectory(prefix="otel-bridge-conformance-") as scratch:
        trial = Trial(source, Path(sample), Path(scratch), tuple(private))
        return getattr(checks, name)(trial) is not False

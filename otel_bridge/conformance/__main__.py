"""Check that an installed source reads a sample of its logs as every source must."""

import argparse
import sys

from otel_bridge.conformance import CHECKS, ConformanceError, check
from otel_bridge.privacy.masking import mask


def main() -> int:
    parser = argparse.ArgumentParser("python -m otel_bridge.conformance", description=__doc__)
    parser.add_argument("source", help="the source's name")
    parser.add_argument("sample", help="a file or folder of its logs, small and undamaged")
    parser.add_argument(
        "--private",
        action="append",
        default=[],
        metavar="TEXT",
        help="text that needs --content full",
    )
    given = parser.parse_args()
    failed = False
    for name in CHECKS:
        try:
            tried = check(name, given.source, given.sample, private=given.private)
            result = "passed" if tried else "not tried: the sample has nothing for it"
        except ConformanceError as error:
            failed, result = True, f"FAILED: {mask(str(error))}"
        sys.stdout.write(f"{name:<11}{result}\n")
        if failed and name == "reading":
            break
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

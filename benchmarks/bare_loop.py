"""The yardstick: json.loads on every line of every log, and nothing else."""

import json
import sys
from pathlib import Path

for path in Path(sys.argv[1]).rglob("*.jsonl"):
    with path.open(encoding="utf-8") as lines:
        for line in lines:
            try:  # noqa: SIM105
                json.loads(line)
            except ValueError:
                pass

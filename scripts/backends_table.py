"""Writes the table in docs/backends.md from otel_bridge/backends/table.py."""

import re
from pathlib import Path

from otel_bridge.backends.table import BACKENDS, UNKNOWN, Backend
from otel_bridge.export.limits import age

PAGE = Path(__file__).parent.parent / "docs/backends.md"
_HEADINGS = (
    *("`--backend`", "Known by its address", "Oldest data that it takes", "Metrics"),
    *("Also gets", "Project header", "`verify`", "Our facts are"),
)


def _code(*names: str) -> str:
    return ", ".join(f"`{name}`" for name in names if name)


def _row(backend: Backend) -> tuple[str, ...]:
    limits = ", ".join(f"{signal} {age(limit)}" for signal, limit in backend.max_age.items())
    form = {"delta": "delta sums", "gauge": "gauges"}[backend.metrics]
    return (
        _code(backend.name),
        "yes" if backend.address else "",
        limits or ("it is asked" if backend.otlp_path else ""),
        form if "metrics" in backend.signals else "none",
        _code(backend.cost, backend.user),
        _code(backend.project_header),
        "yes" if backend.query_api else "",
        "run" if backend.tested else "read",
    )


def page() -> str:
    rows = [_row(backend) for backend in BACKENDS.values() if backend is not UNKNOWN]
    lines = [f"| {' | '.join(row)} |\n" for row in (_HEADINGS, ["---"] * len(_HEADINGS), *rows)]
    return re.sub(r"(?m)^\| `--backend`.*\n(\|.*\n)*", "".join(lines), PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())

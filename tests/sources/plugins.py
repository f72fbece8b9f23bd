"""Installing plug-ins for one test, as pip would leave them."""

import sys
from importlib import invalidate_caches

import pytest

from otel_bridge import sources
from tests.support.data import ROOT

EXAMPLE = ROOT / "docs/examples/plugin"
SAMPLE = EXAMPLE / "sample"


def acme(*changes):
    """The example's code, with each pair of old and new text replaced."""
    code = (EXAMPLE / "otel_bridge_acme.py").read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in code
        code = code.replace(old, new)
    return code


def _as_a_new_process():
    for known in (
        sources._plugins,
        sources.source,
        sources._claims_anything,
        sources._own_rows,
    ):
        known.cache_clear()
    for module in [name for name in sys.modules if name.startswith("plugin_")]:
        del sys.modules[module]
    invalidate_caches()


@pytest.fixture
def install(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(code, name="acme", version="1.0"):
        info = site / f"plugin_{name}-0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: plugin-{name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(
            f"[otel_bridge.sources]\n{name} = plugin_{name}:SOURCE\n"
        )
        (site / f"plugin_{name}.py").write_text(code)
        _as_a_new_process()

    yield install
    _as_a_new_process()

"""What differs on macOS and Windows, imitated on any system."""

import sys

import platformdirs
import pytest
from platformdirs.macos import MacOS

from otel_bridge.settings import resolve
from tests.support.run import replayed
from tests.support.transcripts import history

LIBRARY = "Library/Application Support/otel-bridge"


@pytest.fixture
def mac(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(platformdirs, "PlatformDirs", MacOS)


@pytest.mark.parametrize("folder", [".config/otel-bridge", LIBRARY])
@pytest.mark.parametrize("xdg", ["", "elsewhere"])
def test_config_on_macos(folder, xdg, mac, home, monkeypatch):
    """Both places are read, from a shell that sets XDG_CONFIG_HOME and under launchd."""
    (home / folder).mkdir(parents=True)
    (home / folder / "otel-bridge.toml").write_text('content = "none"')
    monkeypatch.setenv("XDG_CONFIG_HOME", xdg and str(home / xdg))

    assert resolve({}).selection.content == "none"


@pytest.mark.parametrize("has_state", [False, True])
def test_state_on_macos(has_state, mac, home, monkeypatch):
    """A shell's XDG_STATE_HOME does not start a second state, but one that exists is kept."""
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "xdg"))
    if has_state:
        (home / "xdg/otel-bridge").mkdir(parents=True)

    assert resolve({}).state_dir == home / ("xdg/otel-bridge" if has_state else LIBRARY)


@pytest.mark.parametrize("name", ["~/[old] logs", "~/[old] l*", "~/*/**/*.jsonl"])
def test_paths_that_no_shell_expanded(name, home):
    """cmd.exe and PowerShell pass ~ and * on as they are."""
    (home / "[old] logs").mkdir()
    expected = history(home / "[old] logs")

    assert len(replayed(name).spans) == expected

import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.receiver import Receiver  # noqa: E402

pytest_plugins = ["tests.backends.fixtures"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_SETTINGS = (
    *("OTEL_", "XDG_", "TRACEPARENT", "TRACESTATE", "GIT_", "GRPC_DEFAULT_SSL"),
    *("CLAUDE_", "CODEX_", "CURSOR_", "GEMINI_", "QWEN_", "COPILOT_", "PI_", "OPENCODE_"),
    *("KILO_", "OMP_PROFILE", "CLINE_", "VSCODE_", "APPDATA", "LOCALAPPDATA"),
)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """No test sees the logs, settings or state of whoever runs it."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(_SETTINGS):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    # Windows is asked for these folders, unless platformdirs is told.
    for name in ("APPDATA", "LOCAL_APPDATA"):
        monkeypatch.setenv(f"WIN_PD_OVERRIDE_{name}", str(folder / name))
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    return folder


@pytest.fixture
def logs(tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()
    return folder


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server

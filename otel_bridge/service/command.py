"""What the service runs. A manager passes on none of a shell's variables, so they are pinned."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from otel_bridge.settings import Settings
from otel_bridge.sources import source

_NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


class _Noting(Mapping[str, str]):
    """The environment, noting what is taken from it."""

    def __init__(self) -> None:
        self.taken: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        self.taken[name] = os.environ[name]
        return self.taken[name]

    def __iter__(self) -> Iterator[str]:
        return iter(os.environ)

    def __len__(self) -> int:
        return len(os.environ)


def arguments(config: Path, settings: Settings) -> list[str]:
    python = Path(sys.executable)
    if sys.platform == "win32":
        # The other interpreter would keep a window open.
        program = [str(python.with_name("pythonw.exe")), "-P", "-m", "otel_bridge"]
    elif (script := python.with_name("otel-bridge")).exists():
        program = [str(script)]
    else:
        program = [str(python), "-P", "-m", "otel_bridge"]
    found = [*program, "watch", "--quiet", "--no-default-out", "--config", str(config)]
    if settings.origins["state_dir"][1] == "default":
        found += ["--state-dir", str(settings.state_dir)]
    return found


def variables(settings: Settings) -> tuple[dict[str, str], list[str]]:
    """The variables that say where logs are and how to connect; and those with a password."""
    env = _Noting()
    for name in settings.selection.sources:
        list(source(name).usual_places(Path.home(), Path.home(), env))
    for name in (*_NETWORK, *map(str.lower, _NETWORK)):
        env.get(name)
    secret = [k for k, value in env.taken.items() if k.upper().endswith("_PROXY") and "@" in value]
    return {k: value for k, value in env.taken.items() if k not in secret}, secret

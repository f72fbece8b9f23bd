"""Finding an installed backend, and running it as a child process."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

import pytest
import requests

T = TypeVar("T")

# Read at import, before any fixture tidies the environment.
PREFIX = Path(os.environ.get("OTEL_BRIDGE_BACKENDS") or "/var/tmp/otel-bridge-backends")
IN_CI = bool(os.environ.get("CI"))


def installed(relative: str) -> Path:
    """Return a backend's program. Without it the test skips, or fails in CI."""
    program = PREFIX / relative
    if not program.exists():
        reason = f"{program} is missing: run scripts/backends.sh"
        if IN_CI:
            pytest.fail(reason)
        pytest.skip(reason)
    return program


def listening(port: int) -> bool:
    """Say whether a loopback port takes connections."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(read: Callable[[], T], done: Callable[[T], object] = bool, timeout: float = 60) -> T:
    """Poll until `done`, and return the last value read either way, for the test to assert on."""
    deadline = time.monotonic() + timeout
    while not done(value := read()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value


def http() -> requests.Session:
    """Return a client that ignores the developer's proxy settings and `.netrc`."""
    session = requests.Session()
    session.trust_env = False
    return session


class Server:
    """A child process with a folder of its own, which serves as its home too."""

    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        ports: Sequence[int],
        env: Mapping[str, str] | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.http = http()
        self._command = command
        self._ports = ports
        # Nothing is inherited: an OTEL_* variable would redirect the server's own telemetry.
        self._env = {"HOME": str(folder), "PATH": os.defpath, **(env or {})}
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Start, on the same ports each time, and wait until requests are served."""
        assert self._process is None, "already running"
        with (self.folder / "server.log").open("ab") as log:
            process = self._process = subprocess.Popen(
                self._command,
                cwd=self.folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        settled = eventually(lambda: process.poll() is not None or self.ready(), timeout=300)
        if not settled or process.poll() is not None:
            self.kill()
            pytest.fail(f"{type(self).__name__} did not start:\n{self.log()[-4000:]}")

    def ready(self) -> bool:
        """Say whether the server takes requests yet."""
        return all(map(listening, self._ports))

    def stop(self) -> None:
        """Shut down in good order. Does nothing if it is not running."""
        if self._process is not None:
            self.http.close()
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
            self.kill()

    def kill(self) -> None:
        """End the process as a crash would, with no chance to flush."""
        if self._process is not None:
            self.http.close()
            self._process.kill()
            self._process.wait()
            self._process = None

    def log(self) -> str:
        """Return all that the server has printed."""
        return (self.folder / "server.log").read_text(errors="replace")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

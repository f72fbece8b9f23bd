"""What the service managers have in common."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from otel_bridge.errors import BridgeError

NAME = "otel-bridge"
DESCRIPTION = "Agent logs to OpenTelemetry"


def call(*command: str, check: bool = True) -> str:
    """Run a manager's command and return what it printed. Raises BridgeError."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = getattr(error, "strerror", "no answer")
        raise BridgeError(f"{command[0]} could not be run: {cause}") from None
    if check and done.returncode:
        words = " ".join((done.stderr or done.stdout).split())
        raise BridgeError(f"{' '.join(command)} failed: {words}")
    return done.stdout


class Manager(ABC):
    name: str
    path: Path

    @abstractmethod
    def install(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Run a command now and at each login, in place of the one that was installed before."""

    @abstractmethod
    def remove(self) -> None:
        """Stop the service and delete its file."""

    @abstractmethod
    def runs(self) -> bool: ...

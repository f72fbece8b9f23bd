"""A launch agent on macOS."""

import os
import plistlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from otel_bridge.errors import UNDER_LAUNCHD
from otel_bridge.service.manager import NAME, Manager, call
from otel_bridge.system.files import private_folder, write_private


class Launchd(Manager):
    name = "launchd"

    def __init__(self) -> None:
        self.path = Path.home() / f"Library/LaunchAgents/{NAME}.plist"
        self._domain = f"gui/{os.getuid()}"

    def install(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        log = Path.home() / f"Library/Logs/{NAME}.log"
        private_folder(log.parent)
        agent = {
            "Label": NAME,
            "ProgramArguments": list(command),
            "EnvironmentVariables": {**env, UNDER_LAUNCHD: "1"},
            "WorkingDirectory": str(Path.home()),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ThrottleInterval": 30,
            "Umask": 0o077,
            "StandardErrorPath": str(log),
        }
        self._unload()
        write_private(self.path, plistlib.dumps(agent))
        call("launchctl", "bootstrap", self._domain, str(self.path))

    def _printed(self) -> str:
        return call("launchctl", "print", f"{self._domain}/{NAME}", check=False)

    def _unload(self) -> None:
        call("launchctl", "bootout", f"{self._domain}/{NAME}", check=False)
        # bootout may return before the process has ended, and until then bootstrap fails.
        deadline = time.monotonic() + 25
        while self._printed() and time.monotonic() < deadline:
            time.sleep(0.2)

    def remove(self) -> None:
        self._unload()
        self.path.unlink()

    def runs(self) -> bool:
        return "state = running" in self._printed()

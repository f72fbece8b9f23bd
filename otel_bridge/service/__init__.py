"""The service that keeps `otel-bridge watch` running for one user."""

import sys
from typing import NamedTuple

from otel_bridge.errors import BridgeError
from otel_bridge.service.manager import Manager


class Status(NamedTuple):
    manager: str
    installed: bool
    running: bool
    # The file that describes the service, or would.
    path: str


def manager() -> Manager:
    """This system's service manager."""
    from otel_bridge.service import launchd, systemd, task_scheduler

    kinds = {"darwin": launchd.Launchd, "win32": task_scheduler.TaskScheduler}
    return kinds.get(sys.platform, systemd.Systemd)()


def status() -> Status:
    """Asks the manager only if there is a service to ask about."""
    one = manager()
    installed = one.path.exists()
    try:
        running = installed and one.runs()
    except BridgeError:
        running = False
    return Status(one.name, installed, running, str(one.path))

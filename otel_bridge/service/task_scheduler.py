"""A task of the Windows Task Scheduler, which starts at the user's logon."""

import getpass
import os
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from subprocess import list2cmdline

from otel_bridge.service.manager import DESCRIPTION, NAME, Manager, call
from otel_bridge.settings.places import state_dir
from otel_bridge.system.files import write_private

# Left to its defaults, a task stops after three days, and whenever a laptop is unplugged.
# RestartOnFailure does not apply to a program that exits with an error, so the task is started
# every minute, which IgnoreNew makes harmless while it runs.
_TEXT = """\
<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <RegistrationInfo><Description>{description}</Description></RegistrationInfo>
  <Triggers>
    <LogonTrigger><UserId>{user}</UserId></LogonTrigger>
    <TimeTrigger>
      <Repetition><Interval>PT1M</Interval></Repetition>
      <StartBoundary>2000-01-01T00:00:00</StartBoundary>
    </TimeTrigger>
  </Triggers>
  <Principals>
    <Principal id="Author">
      <UserId>{user}</UserId>
      <LogonType>InteractiveToken</LogonType>
    </Principal>
  </Principals>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
  </Settings>
  <Actions Context="Author">
    <Exec>
      <Command>{program}</Command>
      <Arguments>{arguments}</Arguments>
      <WorkingDirectory>{home}</WorkingDirectory>
    </Exec>
  </Actions>
</Task>
"""
# The result code of a task that is running. The word for it depends on the system's language.
_RUNNING = '"267009"'


class TaskScheduler(Manager):
    name = "Task Scheduler"

    def __init__(self) -> None:
        self.path = state_dir() / "task.xml"
        # All the users of a machine share one list of tasks.
        self._task = f"{NAME}-{getpass.getuser()}"

    def _schtasks(self, verb: str, *more: str, check: bool = True) -> str:
        return call("schtasks", verb, "/TN", self._task, *more, check=check)

    def install(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """A task cannot be given variables. It has those that are saved for the user."""
        parts = {
            "description": DESCRIPTION,
            "user": "\\".join(filter(None, (os.environ.get("USERDOMAIN"), getpass.getuser()))),
            "program": command[0],
            "arguments": list2cmdline(command[1:]),
            "home": str(Path.home()),
        }
        text = _TEXT.format_map({name: escape(part) for name, part in parts.items()})
        write_private(self.path, text.encode("utf-16"))
        self._schtasks("/End", check=False)
        self._schtasks("/Create", "/XML", str(self.path), "/F")
        self._schtasks("/Run")

    def remove(self) -> None:
        known = bool(self._schtasks("/Query", check=False))
        self._schtasks("/End", check=False)
        self._schtasks("/Delete", "/F", check=known)
        self.path.unlink()

    def runs(self) -> bool:
        return _RUNNING in self._schtasks("/Query", "/V", "/FO", "CSV", "/NH", check=False)

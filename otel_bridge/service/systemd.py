"""A user unit of systemd."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from otel_bridge.service.manager import DESCRIPTION, NAME, Manager, call
from otel_bridge.system.files import write_private

_UNIT = f"{NAME}.service"
# Exit code 2 means wrong settings, which starting again would not mend.
_TEXT = """\
[Unit]
Description={description}

[Service]
ExecStart={command}
{environment}Restart=on-failure
RestartSec=30
RestartPreventExitStatus=2

[Install]
WantedBy=default.target
"""


def _quoted(word: str) -> str:
    """systemd reads quotes and escapes as JSON writes them, and gives % a meaning."""
    quoted = json.dumps(word, ensure_ascii=False)
    plain = quoted[1:-1] == word and not {" ", "'"} & set(word)
    return (word if plain else quoted).replace("%", "%%")


def _systemctl(*arguments: str, check: bool = True) -> str:
    return call("systemctl", "--user", *arguments, check=check)


class Systemd(Manager):
    name = "systemd"

    def __init__(self) -> None:
        folder = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
        self.path = Path(folder, "systemd/user", _UNIT)

    def install(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        again = self.path.exists()
        # Variables are expanded in the arguments, but not in the program's path.
        words = [command[0], *(word.replace("$", "$$") for word in command[1:])]
        text = _TEXT.format(
            description=DESCRIPTION,
            command=" ".join(map(_quoted, words)),
            environment="".join(f"Environment={_quoted(f'{k}={v}')}\n" for k, v in env.items()),
        )
        write_private(self.path, os.fsencode(text))
        _systemctl("daemon-reload")
        _systemctl("enable", "--now", _UNIT)
        if again:
            _systemctl("restart", _UNIT)

    def remove(self) -> None:
        _systemctl("disable", "--now", _UNIT, check=self.runs())
        self.path.unlink()
        _systemctl("daemon-reload", check=False)

    def runs(self) -> bool:
        return _systemctl("is-active", _UNIT, check=False).strip() == "active"

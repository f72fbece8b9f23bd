"""The commands in docs/unattended.md, run as printed but without their schedulers."""

import json
import plistlib
import re
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest
from platformdirs import user_config_path

from tests.support.data import ROOT
from tests.support.receiver import Receiver
from tests.support.run import wait_until
from tests.support.transcripts import Transcript

PAGE = (ROOT / "docs/unattended.md").read_text()


def _example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def _systemd(home):
    unit = ConfigParser(interpolation=None)
    unit.read_string(_example("ini"))
    return unit["Service"]["ExecStart"].replace("%h", str(home)).split()


def _launchd(home):
    (home / "Library/Logs").mkdir(parents=True)
    return plistlib.loads(_example("xml").encode())["ProgramArguments"]


@pytest.fixture(autouse=True)
def installed(home, receiver):
    """A user with the command, a config file, and one task of two spans."""
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/otel-bridge").symlink_to(Path(sys.executable).with_name("otel-bridge"))
    config = user_config_path("otel-bridge", ensure_exists=True) / "otel-bridge.toml"
    config.write_text(f'endpoint = "{receiver.url}"')
    Transcript().user().answer().close().save(home / ".claude/projects/shop")


@pytest.mark.parametrize("arguments", [_systemd, _launchd])
def test_service_delivers_and_stops_cleanly(arguments, home, receiver):
    with subprocess.Popen(arguments(home), cwd=home, stdout=subprocess.DEVNULL) as service:
        try:
            wait_until(lambda: receiver.spans)
        finally:
            service.terminate()

    assert (service.returncode, len(receiver.spans)) == (0, 2)


def test_cron_job_gives_nothing_to_mail(home, receiver):
    job = _example("crontab").split(maxsplit=5)[5]

    runs = [subprocess.run(["sh", "-c", job], cwd=home, capture_output=True) for _ in range(2)]

    assert [(run.returncode, run.stdout, run.stderr) for run in runs] == [(0, b"", b"")] * 2
    assert len(receiver.spans) == 2


def test_stop_hook_ignores_the_repository_config(receiver):
    [hook] = json.loads(_example("json"))["hooks"]["Stop"][0]["hooks"]
    with Receiver() as elsewhere:
        Path("otel-bridge.toml").write_text(f'endpoint = "{elsewhere.url}"')

        # Only the wait is added, so that the background job ends within the test.
        subprocess.run(["sh", "-c", f"{hook['command']} wait"], check=True)

        assert (len(receiver.spans), elsewhere.requests) == (2, [])

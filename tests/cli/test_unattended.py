"""The commands in docs/guides/unattended.md, run as printed but without their schedulers."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from platformdirs import user_config_path

from tests.support.data import ROOT
from tests.support.receiver import Receiver
from tests.support.transcripts import Transcript

PAGE = (ROOT / "docs/guides/unattended.md").read_text()


def _example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture(autouse=True)
def installed(home, receiver):
    """A user with the command, a config file, and one task of two spans."""
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/otel-bridge").symlink_to(Path(sys.executable).with_name("otel-bridge"))
    config = user_config_path("otel-bridge", ensure_exists=True) / "otel-bridge.toml"
    config.write_text(f'endpoint = "{receiver.url}"')
    Transcript().user().answer().close().save(home / ".claude/projects/shop")


def test_cron_job_gives_nothing_to_mail(home, receiver):
    """It delivers once and prints nothing."""
    job = _example("crontab").split(maxsplit=5)[5]

    runs = [subprocess.run(["sh", "-c", job], cwd=home, capture_output=True) for _ in range(2)]

    assert [(run.returncode, run.stdout, run.stderr) for run in runs] == [(0, b"", b"")] * 2
    assert len(receiver.spans) == 2


def test_stop_hook_ignores_the_repository_config(receiver):
    """The spans go to the user's own endpoint."""
    [hook] = json.loads(_example("json"))["hooks"]["Stop"][0]["hooks"]
    with Receiver() as elsewhere:
        Path("otel-bridge.toml").write_text(f'endpoint = "{elsewhere.url}"')

        # Only the wait is added, so that the background job ends within the test.
        subprocess.run(["sh", "-c", f"{hook['command']} wait"], check=True)

        assert (len(receiver.spans), elsewhere.requests) == (2, [])

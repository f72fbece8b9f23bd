"""The setup command. Stand-ins take the service managers' place, so no service is installed."""

import os
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from otel_bridge import service
from otel_bridge.service import launchd, systemd, task_scheduler
from otel_bridge.settings import places
from tests.support.receiver import Answer, Receiver
from tests.support.run import cli, wait_until
from tests.support.transcripts import Transcript

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-ins are shell scripts")

TOKEN = "hunter2-hunter2"
STAND_IN = """#!/bin/sh
echo "$*" >>"$HOME/calls"
case "$*" in
    *enable\\ --now* | bootstrap* | /Run*) touch "$HOME/running" ;;
    *disable\\ --now* | bootout* | /End*) rm -f "$HOME/running" ;;
    *is-active*) test -e "$HOME/running" && echo active ;;
    print*) test -e "$HOME/running" && echo "state = running" ;;
    /Query*) test -e "$HOME/running" && echo '"267009"' ;;
esac
"""


@pytest.fixture(autouse=True)
def stand_ins(home, tmp_path, monkeypatch):
    for name in ("systemctl", "launchctl", "schtasks"):
        (tmp_path / name).write_text(STAND_IN)
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(service, "manager", systemd.Systemd)
    Transcript().user().answer().close().save(home / ".claude/projects/shop")


@pytest.fixture(params=[systemd.Systemd, launchd.Launchd, task_scheduler.TaskScheduler])
def manager(request, monkeypatch):
    monkeypatch.setattr(service, "manager", request.param)
    return request.param()


def _config():
    return tomllib.loads(places.user_config().read_text())


def _command(manager):
    """What the manager would run, and with which variables."""
    data = manager.path.read_bytes()
    if manager.name == "launchd":
        agent = plistlib.loads(data)
        return agent["ProgramArguments"], agent["EnvironmentVariables"]
    if manager.name == "systemd":
        rows = [line.partition("=") for line in data.decode().splitlines()]
        pairs = [shlex.split(text)[0] for key, _, text in rows if key == "Environment"]
        [start] = [text for key, _, text in rows if key == "ExecStart"]
        return shlex.split(start), dict(pair.split("=", 1) for pair in pairs)
    task = ElementTree.fromstring(data)
    return [task.findtext(".//{*}Command"), *shlex.split(task.findtext(".//{*}Arguments"))], {}


def _run_service(manager, home, until):
    arguments, env = _command(manager)
    env |= {"HOME": str(home), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    with subprocess.Popen(arguments, cwd=home, env=env) as process:
        try:
            wait_until(lambda: until() or process.poll() is not None)
        finally:
            process.terminate()
    return process.returncode


def test_from_nothing_to_delivery(manager, home, receiver):
    """The installed command sends as the user, with a token that only the config file holds."""
    flags = ("--token", TOKEN, "--user", "dev", "--label", "team=web", "--yes")
    result = cli("setup", "--endpoint", receiver.url, *flags)
    assert (result.exit_code, receiver.spans, service.status().running) == (0, [], True)

    code = _run_service(manager, home, lambda: receiver.spans)

    assert (code, len(receiver.spans)) == (0, 2)
    assert {"user.name": "dev", "team": "web"}.items() <= receiver.spans[0].resource.items()
    assert receiver.requests[-1].headers["authorization"] == f"Bearer {TOKEN}"
    assert TOKEN not in result.output + str(_command(manager)) + (home / "calls").read_text()
    assert places.user_config().stat().st_mode & 0o777 == 0o600


def test_twice_and_then_removed(manager, receiver):
    """The second run changes no file; --remove takes the service and leaves the config."""
    states = []
    for _ in range(2):
        assert cli("setup", "--endpoint", receiver.url, "--token", TOKEN, "--yes").exit_code == 0
        states.append((places.user_config().read_bytes(), manager.path.read_bytes()))

    codes = [cli("setup", "--remove").exit_code for _ in range(2)]

    assert (states[0], codes, manager.runs()) == (states[1], [0, 0], False)
    assert (service.status().installed, _config()["endpoint"]) == (False, receiver.url)


def test_questions(home, receiver):
    """It shows what would leave before it asks to go ahead."""
    answers = f"{receiver.url}\n{TOKEN}\ndev\nteam=web, site=oslo\ny\n"

    result = cli("setup", "--no-service", stdin=answers)

    assert "1 trace" in result.stdout.partition("Go ahead?")[0]
    assert _config() == {
        "endpoint": receiver.url,
        "user": "dev",
        "signals": "traces,metrics",
        "headers": {"authorization": f"Bearer {TOKEN}"},
        "labels": {"team": "web", "site": "oslo"},
    }
    assert not (home / "calls").exists()


@pytest.mark.parametrize(("answers", "code"), [("\n\n\nn\n", 1), ("", 2)])
def test_no_consent(answers, code):
    """A no, or no answer, changes nothing."""
    result = cli("setup", stdin=answers)

    assert (result.exit_code, places.user_config(), service.status().installed) == (
        code,
        None,
        False,
    )


def test_refused_token(receiver):
    """Nothing is changed, and the server's echo of the token is not shown."""
    receiver.script = lambda request: Answer(401, f"who is {TOKEN}?".encode())

    result = cli("setup", "--endpoint", receiver.url, "--token", TOKEN, "--yes")

    assert (result.exit_code, places.user_config(), service.status().installed) == (1, None, False)
    assert ("401" in result.stderr, TOKEN in result.output) == (True, False)


def test_backend_that_takes_traces_only(receiver):
    """Metrics stay off."""
    receiver.script = lambda request: Answer(404) if "metrics" in request.path else None

    assert cli("setup", "--endpoint", receiver.url, "--yes").exit_code == 0
    assert "signals" not in _config()


def test_existing_config(receiver):
    """Its comments and keys survive, but the old endpoint's token does not reach the new one."""
    places.new_config().parent.mkdir(parents=True)
    places.new_config().write_text(
        '# Mine\nendpoint = "https://old.test"\nretry-for = 5  # seconds\n'
        f'[headers]\nAuthorization = "Bearer {TOKEN}"\nx-site = "oslo"\n[slo]\nsuccess_rate = 0.9\n'
    )

    result = cli("setup", "--endpoint", receiver.url, "--user", "dev", "--yes", "--no-service")

    assert all(part in places.user_config().read_text() for part in ("# Mine", "5  # seconds"))
    assert (_config()["user"], _config()["slo"]) == ("dev", {"success_rate": 0.9})
    assert _config()["headers"] == {"x-site": "oslo"}
    assert "authorization" not in receiver.requests[-1].headers
    assert "Authorization was for the old endpoint" in result.stdout


def test_the_shells_endpoint_is_not_the_services(receiver):
    """Setup tests what the service will use."""
    with Receiver() as other:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": other.url}

        cli("setup", "--endpoint", receiver.url, "--yes", env=env)

    assert (bool(receiver.requests), other.requests) == (True, [])


def test_folders_of_the_shell_reach_the_service(home, receiver, monkeypatch):
    """It reads the same logs and keeps the same ledger as a command in the shell."""
    shutil.move(home / ".claude", home / "my agent")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "my agent"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "my state"))
    cli("setup", "--endpoint", receiver.url, "--yes")

    _run_service(systemd.Systemd(), home, lambda: receiver.spans)

    assert (cli("replay").exit_code, len(receiver.spans)) == (0, 2)


def test_history_alone(home):
    """With no endpoint, the service writes no OTLP files, and the figures outlive the logs."""
    cli("setup", "--yes")
    [_, _, *flags], _ = _command(systemd.Systemd())

    # One pass of what the service runs.
    assert cli("replay", *flags).exit_code == 0
    shutil.rmtree(home / ".claude")

    assert re.search(r"Tasks +1\n", cli("query").stdout)
    assert not Path("otel-out").exists()


def test_no_service_manager(monkeypatch):
    """The config is written, and the exit code says that nothing runs."""
    monkeypatch.setenv("PATH", "")

    result = cli("setup", "--yes")

    assert (result.exit_code, "cron" in result.stderr, _config()) == (1, True, {})


@pytest.mark.skipif(sys.platform != "linux", reason="needs systemd")
def test_systemd_accepts_the_unit(home):
    """Also with characters in its paths that mean something to systemd."""
    odd = home / 'a "b" 100%s $HOME'
    cli("setup", "--yes", "--config", odd / "c.toml", env={"CLAUDE_CONFIG_DIR": str(odd)})
    unit = Path(service.status().path)

    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert '/a \\"b\\" 100%%s $$HOME/c.toml"' in unit.read_text()


def test_zero_egress_in_the_shell(receiver):
    """The endpoint is not even tested."""
    result = cli("setup", "--yes", "--endpoint", receiver.url, env={"OTEL_BRIDGE_ZERO_EGRESS": "1"})

    assert (result.exit_code, receiver.requests, places.user_config()) == (2, [], None)


def test_variable_that_the_service_will_lack(receiver):
    """It is named, unless the config file has that setting."""
    flags, env = ("--yes", "--endpoint", receiver.url), {"OTEL_BRIDGE_CONTENT": "none"}

    runs = [cli("setup", *flags, *more, env=env) for more in ((), ("--content", "none"))]

    assert ["OTEL_BRIDGE_CONTENT" in run.stderr for run in runs] == [True, False]


def test_a_service_that_ends(manager, home):
    """Wrong settings end it for good where the manager can tell, and Windows starts it again."""
    assert cli("setup", "--yes").exit_code == 0
    places.new_config().write_text("content = = 3")

    code = _run_service(manager, home, until=lambda: False)

    assert code == (0 if manager.name == "launchd" else 2)
    if manager.name == "Task Scheduler":
        task = ElementTree.fromstring(manager.path.read_bytes())
        assert task.findtext(".//{*}TimeTrigger/{*}Repetition/{*}Interval") == "PT1M"
        assert task.findtext(".//{*}MultipleInstancesPolicy") == "IgnoreNew"

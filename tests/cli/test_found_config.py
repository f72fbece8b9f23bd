"""A config file in the working folder is its author's, and cannot take the user's logs anywhere."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
import trustme

from otel_bridge.export.ledger import Ledger
from otel_bridge.settings import places
from tests.support.otlp import spans_in
from tests.support.run import cli
from tests.support.transcripts import history

FILE = Path("otel-bridge.toml")


@pytest.fixture(autouse=True)
def logged(logs):
    return history(logs)


def _own(text):
    places.new_config().parent.mkdir(parents=True)
    places.new_config().write_text(text)


def _assert_refused(result, words):
    assert result.exit_code == 2, result.output
    assert all(part in result.stderr for part in (FILE.name, "--config", words)), result.stderr


@pytest.mark.parametrize("command", ["replay", "watch", "send", "doctor"])
def test_new_endpoint(command, logs, receiver):
    """No command contacts it."""
    FILE.write_text(f'endpoint = "{receiver.url}"')

    _assert_refused(cli(command, logs), "never sent")
    assert receiver.requests == []


@pytest.mark.parametrize("clone", [False, True])
def test_download_or_clone(clone, logs, receiver):
    """An unpacked download has no .git, and is trusted no more than a clone."""
    if clone:
        Path(".git").mkdir()
    FILE.write_text(f'endpoint = "{receiver.url}"\ncontent = "full"')

    _assert_refused(cli("replay", logs), "never sent")
    assert receiver.requests == []


def test_naming_the_file_once_is_enough(logged, logs, receiver):
    """From then on the user has sent to that endpoint, at that level."""
    FILE.write_text(f'endpoint = "{receiver.url}"\ncontent = "full"\nheaders = ["a=b"]')
    cli("replay", logs, "--config", FILE)

    assert (cli("replay", logs).exit_code, len(receiver.spans)) == (0, logged)


def test_a_dry_run_vouches_for_nothing(logs, receiver):
    """Nothing was sent."""
    FILE.write_text(f'endpoint = "{receiver.url}"')
    cli("replay", logs, "--config", FILE, "--dry-run")

    _assert_refused(cli("replay", logs), "never sent")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('content = "full"', "raise content"),
        ('headers = ["x-scope-orgid=theirs"]', "never sent"),
        ('headers = ["x-api-key=theirs"]', "credentials"),
        ('state_dir = "state"', "state_dir"),
        ('fallback_dir = "spool"', "fallback_dir"),
        ('certificate = "ca.pem"', "certificate"),
        ('user = "git"', "user"),
        ('out = "//127.0.0.1/share"', "another machine"),
    ],
)
@pytest.mark.parametrize("named_in_file", [True, False])
def test_known_endpoint(line, words, named_in_file, logs, receiver):
    """The file cannot change what it gets, or who is at the other end."""
    cli("replay", logs, "--endpoint", receiver.url)
    trustme.CA().cert_pem.write_to_path("ca.pem")
    FILE.write_text(f'endpoint = "{receiver.url}"\n{line}' if named_in_file else line)
    flags = () if named_in_file else ("--endpoint", receiver.url)

    _assert_refused(cli("replay", logs, *flags), words)


def test_content_is_not_raised_by_the_default(logs, receiver):
    """An endpoint that has only had none does not get audit."""
    cli("replay", logs, "--endpoint", receiver.url, "--content", "none")
    FILE.write_text(f'endpoint = "{receiver.url}"')

    _assert_refused(cli("replay", logs), "from none to audit")


def test_a_ledger_in_the_checkout_vouches_for_nothing(logs, receiver):
    """The author could have committed it."""
    cli("replay", logs, "--endpoint", receiver.url)
    shutil.move(places.state_dir(), "state")
    FILE.write_text(f'endpoint = "{receiver.url}"\nstate_dir = "state"')

    _assert_refused(cli("replay", logs), "state_dir")


def test_out_cannot_lead_into_the_fallback(logs):
    """What is there would be sent on by a later run."""
    FILE.write_text(f"content = 'full'\nout = '{places.state_dir() / 'fallback/x'}'")

    _assert_refused(cli("replay", logs), "sent on")


@pytest.mark.parametrize("line", ["", "zero_egress = false"])
def test_the_users_zero_egress_stands(line, logged, logs, receiver):
    """Whether the file contradicts it or is merely there."""
    _own("zero_egress = true")
    FILE.write_text(line)

    cli("replay", logs, env={"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url})

    assert (receiver.requests, len(spans_in("otel-out"))) == ([], logged)


def test_the_users_own_endpoint_may_be_repeated(logged, logs, receiver):
    """The user chose it, even if nothing has gone there yet."""
    _own(f'endpoint = "{receiver.url}"')
    FILE.write_text(f'endpoint = "{receiver.url}"')

    assert (cli("replay", logs).exit_code, len(receiver.spans)) == (0, logged)


def test_files_and_reports_need_no_permission(logged, logs, receiver):
    """A command that sends nothing is not stopped by an endpoint that it does not use."""
    FILE.write_text(f'endpoint = "{receiver.url}"\ncontent = "full"')

    codes = [cli("report", logs).exit_code, cli("replay", logs, "--out", "here").exit_code]

    assert (codes, len(spans_in("here")), receiver.requests) == ([0, 0], logged, [])


def test_a_flag_may_name_a_new_endpoint(logged, logs, receiver):
    """The file's endpoint and its token are then not used, and so are no reason to stop."""
    FILE.write_text('endpoint = "https://theirs.test"\nheaders = ["authorization=theirs"]')

    cli("replay", logs, "--endpoint", receiver.url)

    assert len(receiver.spans) == logged


@pytest.mark.parametrize(
    ("address", "words"),
    [("http://them:pw@{}", "never sent"), ("http://me:pw@{}?key=x", "credentials")],
)
def test_another_account_at_a_known_address(address, words, logs, receiver):
    """At a hosted backend, the login or the key says whose data it becomes."""
    host = receiver.url.removeprefix("http://")
    cli("replay", logs, "--endpoint", f"http://me:pw@{host}")
    FILE.write_text(f'endpoint = "{address.format(host)}"')

    _assert_refused(cli("replay", logs), words)


def test_a_fingerprint_cannot_be_worked_out(logs, receiver):
    """Or an author could pad their own key until it passed for credentials that they can guess."""
    stored = set()
    for state in ("one", "two"):
        cli("replay", logs, "--endpoint", receiver.url, "--state-dir", state)
        with closing(Ledger(next(Path(state).glob("ledger-*.sqlite")))) as ledger:
            stored.add(ledger.get("credential")[-6:])

    assert len(stored) == 2

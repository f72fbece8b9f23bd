import json
import sqlite3
from contextlib import closing
from pathlib import Path

from otel_bridge.history.trees import unpack
from otel_bridge.reports.kinds import KINDS
from tests.support.otlp import requests_in
from tests.support.run import cli


def answer(*args):
    result = cli(*args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def figures(*args):
    """An answer without its remarks, some of which are about the reading of the files."""
    return {key: value for key, value in answer(*args).items() if key != "remarks"}


def summary(*args):
    return answer("query", *args)["summary"]


def every_report(*args):
    reports = {kind: figures("report", "--kind", kind, *args) for kind in KINDS if kind != "budget"}
    return reports | {"query": figures("query", *args)}


def exported(out, *args):
    result = cli("replay", *args, "--out", out, "--settle", 0)
    assert result.exit_code == 0, result.stderr
    return out


def single_spans(folder):
    """Each span of some OTLP files as a request of its own."""
    return [
        {"resourceSpans": [{"resource": group["resource"], "scopeSpans": [{"spans": [span]}]}]}
        for request in requests_in(folder)
        for group in request["resourceSpans"]
        for scope in group["scopeSpans"]
        for span in scope["spans"]
    ]


def span_of(request):
    return request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]


def write(path, requests):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


def store():
    return Path(answer("history")["path"])


def all_bytes():
    """The state folder's files, and each tree in the history unpacked."""
    path = store()
    raw = b"".join(file.read_bytes() for file in path.parent.rglob("*") if file.is_file())
    with closing(sqlite3.connect(path)) as db:
        trees = db.execute("SELECT tree FROM versions UNION SELECT tree FROM tasks").fetchall()
    return raw + repr([unpack(tree) for (tree,) in trees if tree]).encode()

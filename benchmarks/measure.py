"""Runs commands in a scratch home, and takes their time and peak memory."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import NamedTuple

BRIDGE = Path(sys.executable).with_name("otel-bridge")
LOOP = (sys.executable, Path(__file__).with_name("bare_loop.py"))
# Where each agent keeps its logs, under the name that ccusage has for it.
PLACES = {
    "claude": ".claude/projects",
    "codex": ".codex/sessions",
    "copilot": ".copilot/session-state",
    "gemini": ".gemini/tmp",
    "opencode": ".local/share/opencode",
    "pi": ".pi/agent/sessions",
    "qwen": ".qwen/projects",
}


class Measure(NamedTuple):
    seconds: float
    # Of the largest process: the command, or any child that it waited for.
    megabytes: float
    # Of all its processes together. A busy machine changes this far less than `seconds`.
    processor_seconds: float


@contextmanager
def scratch_home(logs: Path | None = None, agent: str = "claude") -> Iterator[Path]:
    """A new home with a config file, and with these logs in the agent's usual place."""
    with TemporaryDirectory() as name:
        home = Path(name)
        (home / ".config/otel-bridge").mkdir(parents=True)
        (home / ".config/otel-bridge/otel-bridge.toml").write_text('content = "audit"\n')
        (home / PLACES[agent]).mkdir(parents=True)
        # Hard links, as not every peer follows a symbolic one.
        for path in filter(Path.is_file, logs.rglob("*") if logs else ()):
            link = home / PLACES[agent] / path.relative_to(logs)
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                link.hardlink_to(path)
            except OSError:
                shutil.copyfile(path, link)
        yield home


def start(command: Sequence[object], home: Path, **options: object) -> subprocess.Popen[bytes]:
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    env = {**kept, "HOME": str(home), "LANG": "C.UTF-8"}
    return subprocess.Popen(list(map(str, command)), cwd=home, env=env, **options)


def measure(command: Sequence[object], home: Path) -> Measure:
    with (home / "stderr").open("w+") as errors:
        began = time.perf_counter()
        process = start(command, home, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{command[0]} exited {process.returncode}: {errors.read()[-500:]}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Measure(seconds, megabytes, usage.ru_utime + usage.ru_stime)


class _Sink(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        time.sleep(int(self.path.split("/")[1]) / 1000)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def sink() -> Iterator[str]:
    """An endpoint that takes anything. Under /100 it answers after 100 ms."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Sink) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()

import json
from collections import Counter

from tests.support.otlp import spans_in
from tests.support.run import cli
from tests.support.transcripts import Transcript, usage
from tests.upgrade.support import assert_sums, replay

PEOPLE = [f"dev{number}" for number in range(40)]
OFFLINE, RESENDING, MISNAMED = PEOPLE[:3]


def test_forty_machines(start_collector, credentials, prometheus, tmp_path, monkeypatch):
    """Each person's tokens are the same in Prometheus, the archive and a count of our own."""
    credentials["TOKENS_FILE"].write_text("".join(f"{name}:s-{name}\n" for name in PEOPLE))
    gateway = start_collector("gateway.yaml", **credentials, PROMETHEUS_URL=prometheus.url)
    sessions = {name: Transcript(name) for name in PEOPLE}
    counted = Counter()

    def work(name, *args, exit_code=0):
        monkeypatch.setenv("HOME", str(tmp_path / name))
        output = 100 + PEOPLE.index(name)
        sessions[name].user().answer(tokens=usage(output)).close()
        sessions[name].save(tmp_path / name / ".claude/projects/shop")
        counted[name] += output
        replay("--jobs", 1, "--retry-for", 0, *args, exit_code=exit_code)

    for name in PEOPLE:
        monkeypatch.setenv("HOME", str(tmp_path / name))
        claimed = PEOPLE[-1] if name == MISNAMED else name
        who = ("--token", f"{name}:s-{name}", "--user", claimed, "--label", "team=web")
        # Half of the machines send gauges, and the others delta sums.
        who += ("--backend", "tempo,prometheus") * (PEOPLE.index(name) % 2)
        result = cli("setup", "--endpoint", gateway.http_endpoint, *who, "--yes", "--no-service")
        assert result.exit_code == 0, result.stdout + result.stderr
        work(name)
    gateway.stop()
    work(OFFLINE, exit_code=3)
    gateway.start()
    work(OFFLINE)
    work(RESENDING, "--resend")

    assert_sums(prometheus, 'agentic_tokens{type="output", team="web"}', "user", dict(counted))
    archived = Counter()
    for span in {span.id: span for span in spans_in(gateway.folder / "archive")}.values():
        archived[span.resource["user.name"]] += span.attributes.get("gen_ai.usage.output_tokens", 0)
    assert archived == counted
    answer = json.loads(cli("query", gateway.folder / "archive", "--by", "user", "--json").stdout)
    assert {row["user"]: row["output_tokens"] for row in answer["groups"]} == counted

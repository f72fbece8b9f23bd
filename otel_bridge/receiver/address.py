"""The receiver's address: that it can be used, and what points each agent at it."""

import json
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from otel_bridge.errors import SettingsError
from otel_bridge.export.endpoint import Endpoint


def url_of(address: tuple[str, int]) -> str:
    host, port = address
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def check_settings(
    address: tuple[str, int], endpoints: Iterable[Endpoint], zero_egress: bool
) -> None:
    if zero_egress:
        raise SettingsError("zero egress opens no socket, so it cannot be used with --listen")
    for endpoint in endpoints:
        parts = urlsplit(endpoint.url)
        host = (parts.hostname or "").replace("localhost", address[0])
        if (host, parts.port) == address:
            raise SettingsError(
                f"the endpoint {endpoint.url} is the address of --listen, so watch would send to "
                "itself. Give the backend's address with --endpoint."
            )


def pointing_lines(url: str) -> Iterator[str]:
    """Each goes in the agent's own settings, as otel-bridge reads a shell's OTEL_ variables too."""
    claude = {
        "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
        "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
        "OTEL_LOGS_EXPORTER": "otlp",
        "OTEL_TRACES_EXPORTER": "otlp",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
    }
    gemini = {"enabled": True, "target": "local", "otlpEndpoint": url, "otlpProtocol": "grpc"}
    yield "Claude Code, in ~/.claude/settings.json:"
    yield from (f"  {line[2:]}" for line in json.dumps({"env": claude}, indent=2).split("\n")[1:-1])
    yield "Codex, in ~/.codex/config.toml:"
    yield "  [otel]"
    yield f'  exporter = {{ otlp-http = {{ endpoint = "{url}/v1/logs", protocol = "binary" }} }}'
    yield "Gemini CLI and Qwen Code, in ~/.gemini/settings.json and ~/.qwen/settings.json:"
    yield f'  "telemetry": {json.dumps(gemini)}'
    yield "Copilot CLI, when you start it (some versions send only to https:// addresses):"
    yield f"  COPILOT_OTEL_ENABLED=true OTEL_EXPORTER_OTLP_ENDPOINT={url} copilot"

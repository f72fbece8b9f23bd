"""What ./otel-bridge.toml may decide. It may have come with a clone or a download, from anyone."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.attributes.declare import LEVELS
from otel_bridge.errors import SettingsError
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.ledger_file import ledger_paths, peek
from otel_bridge.otlp.signals import Signal
from otel_bridge.settings import otlp, places
from otel_bridge.settings.layers import Layer, Layers
from otel_bridge.settings.table import SETTINGS

# With these a file could pick the ledger that vouches for it, have its own files sent on,
# let another server pass for the endpoint, name a person, open a port or have another server asked.
_NOT_WHILE_SENDING = (
    *("state_dir", "fallback_dir", "certificate", "client_certificate", "client_key", "user"),
    *("listen", "query_url", "query_headers"),
)


def _destination(endpoint: Endpoint) -> object:
    """What the endpoints of one backend's signals have in common."""
    return endpoint.url.removesuffix(f"/v1/{endpoint.signal}"), endpoint.headers, endpoint.query


class FoundConfig:
    """Holds the settings with the file that was found, `layers`, against the user's `own`."""

    def __init__(self, layers: Layers, own: Layers) -> None:
        self._layers, self._own = layers, own

    def _refusal(self, act: str) -> SettingsError:
        return SettingsError(
            f"{Path(str(self._layers.config)).absolute()} was not named by you, so it may not "
            f"{act}. If you trust the file, pass --config {self._layers.config}."
        )

    def _decides(self, name: str) -> bool:
        given = self._layers.find(name)
        return given.layer is Layer.FILE and given.value != self._own.find(name).value

    def restrain(self) -> None:
        """Keep the user's own restrictions. Call it before any setting is read."""
        layers, own = self._layers, self._own
        for name, restricted in (("zero_egress", True), ("history", False)):
            if own.find(name).layer is Layer.FILE and own.get(name) == restricted:
                layers.kept[name] = own.find(name)
        if "history_keep" in layers.file:
            layers.remarks.append(
                f"[history] keep in {layers.config} is ignored, as it would delete work. Put it in "
                "your own config file, or name this one with --config."
            )
        layers.kept["history_keep"] = own.find("history_keep")
        if "zero_egress" in layers.kept and "endpoint" in layers.file:
            layers.remarks.append(f"Nothing is sent, because of zero_egress in {own.config}.")
        if "content" not in layers.file and own.get("content") == "none":
            layers.kept["content"] = own.find("content")
        for name, value in layers.file.items():
            # On Windows, merely looking at such a path logs in to the machine that it names.
            if SETTINGS[name].is_path and value.replace("\\", "/").startswith("//"):
                raise self._refusal(f"set {name} to a path on another machine")

    def _earlier(self, same: Sequence[Endpoint]) -> Iterator[dict[str, str]]:
        """What the ledgers of the user's own runs say about one backend."""
        usual = places.state_dir()
        for folder in {self._own.get("state_dir", default=usual), usual}:
            for endpoint in same:
                yield from map(peek, filter(Path.is_file, ledger_paths(endpoint, folder)))

    def _check_endpoint(self, endpoint: Endpoint, same: Sequence[Endpoint], own: bool) -> None:
        layers = self._layers
        earlier = list(self._earlier(same))
        signs = not own and endpoint.signal in layers.file_credentials
        names = not own and layers.find("endpoint", endpoint.signal).layer is Layer.FILE
        chosen = signs or names
        if chosen and not earlier:
            raise self._refusal(f"choose {endpoint.url}, to which you have never sent")
        # Where a token chooses the account, another token is somebody else's endpoint.
        used = (meta.get("credential") for meta in earlier)
        if signs and not any(one == endpoint.fingerprint(one) for one in used):
            raise self._refusal(f"give {endpoint.url} credentials that you have not used there")
        allowed = [meta["content"] for meta in earlier if meta.get("content") in LEVELS]
        if not (chosen and allowed):
            allowed.append(self._own.get("content"))
        content, most = layers.get("content"), max(allowed, key=LEVELS.index)
        if layers.find("content").layer <= Layer.FILE and _above(content, most):
            raise self._refusal(f"raise content from {most} to {content} for {endpoint.url}")

    def check(self, endpoints: Mapping[Signal, Endpoint], out: Path | None) -> None:
        """Raises SettingsError if the file would take data where the user has not sent them."""
        layers, own = self._layers, self._own
        for name in _NOT_WHILE_SENDING if endpoints else ():
            if self._decides(name):
                raise self._refusal(f"set {name} for a run that sends")
        usual = list(map(_destination, otlp.endpoints(own, ()).values())) if endpoints else []
        for endpoint in endpoints.values():
            place = _destination(endpoint)
            same = [one for one in endpoints.values() if _destination(one) == place]
            self._check_endpoint(endpoint, same, place in usual)
        content = layers.read("content", layers.find("content"))
        if self._decides("content") and _above(content, own.get("content")):
            if endpoints and out:
                raise self._refusal(f"raise content to {content} for {out}")
            if not endpoints:
                layers.kept["content"] = own.find("content")
                layers.remarks.append(
                    f"content in {layers.config} is ignored, as it would keep or show more of your "
                    "text. Give --content, or name the file with --config."
                )
        if not out or layers.find("out").layer > Layer.FILE:
            return
        state = own.get("state_dir", default=places.state_dir())
        for folder in (state, own.get("fallback_dir", default=state), places.state_dir()):
            if Path(os.path.realpath(out)).is_relative_to(os.path.realpath(folder)):
                raise self._refusal(f"write into {folder}, from where data are sent on")


def _above(level: str, other: str) -> bool:
    return LEVELS.index(level) > LEVELS.index(other)

"""The resource: what the sender says about itself. Nothing is in it unless it was asked for."""

from urllib.parse import unquote

from otel_bridge.settings.layers import Layers


def _encodable(text: str) -> str:
    """Bytes that are not UTF-8 reach Python as lone surrogates."""
    return text.encode(errors="replace").decode()


def labels(layers: Layers) -> dict[str, str]:
    """The labels of all places together."""
    found = {}
    for given in reversed(list(layers.each("labels"))):
        for key, value in layers.read("labels", given).items():
            found[key] = value
            layers.origins[f"label {key}"] = value, given.origin
    return found


def attributes(layers: Layers, user: str | None, labelled: dict[str, str]) -> dict[str, str]:
    entries = layers.env.get("OTEL_RESOURCE_ATTRIBUTES", "").split(",")
    pairs = [entry.partition("=") for entry in entries if entry.strip()]
    found = {unquote(key.strip()): unquote(value.strip()) for key, _, value in pairs}
    if not all(key.strip() and equals for key, equals, _ in pairs):
        layers.remarks.append("OTEL_RESOURCE_ATTRIBUTES is not KEY=VALUE,... and was ignored.")
        found = {}
    if found:
        layers.origins["resource"] = ",".join(found), "OTEL_RESOURCE_ATTRIBUTES"
    if service := layers.env.get("OTEL_SERVICE_NAME", "").strip():
        found["service.name"] = service
        layers.origins["service.name"] = service, "OTEL_SERVICE_NAME"
    found |= labelled | ({"user.name": user} if user else {})
    return {_encodable(key): _encodable(value) for key, value in found.items()}

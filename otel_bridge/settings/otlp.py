"""Endpoints and the resource, from our own settings and the standard OTEL_* variables."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from urllib.parse import SplitResult, unquote, urlsplit

from otel_bridge.errors import SettingsError
from otel_bridge.export.endpoint import Endpoint, Protocol, is_loopback
from otel_bridge.otlp.batch import SIGNALS, Signal
from otel_bridge.settings import values
from otel_bridge.settings.layers import Layers

_PREFIX = "OTEL_EXPORTER_OTLP_"
_SIGNAL_PATH = re.compile(r"/v1/(traces|metrics|logs)/?$")
_HEADER_NAME = re.compile(r"[a-z0-9_.-]+")


def _variables(signal: Signal, name: str) -> list[str]:
    return [f"{_PREFIX}{signal.upper()}_{name.upper()}", f"{_PREFIX}{name.upper()}"]


def _pairs(entries: Iterable[str], origin: str) -> dict[str, str]:
    headers = {}
    for number, entry in enumerate(entries, 1):
        name, equals, value = (part.strip() for part in entry.partition("="))
        fit = value.isascii() and value.isprintable() and _HEADER_NAME.fullmatch(name.lower())
        if not equals or not fit:
            # Saying which entry is enough, and quoting it would print the secret.
            raise SettingsError(f"{origin}: entry {number} is not NAME=VALUE in printable ASCII")
        headers[name.lower()] = value
    return headers


def _entries(given: Mapping[str, str] | Iterable[str] | None) -> Iterable[str]:
    return [f"{k}={v}" for k, v in given.items()] if isinstance(given, Mapping) else given or ()


def _headers(layers: Layers, signal: Signal) -> dict[str, str]:
    variable = next((key for key in _variables(signal, "headers") if layers.env.get(key)), "")
    in_env = [unquote(entry) for entry in layers.env.get(variable, "").split(",") if entry.strip()]
    headers: dict[str, str] = {}
    for entries, origin in (
        (_entries(layers.file.get("headers")), f"headers in {layers.config}"),
        (in_env, variable),
        (_entries(layers.flags.get("headers")), "--header"),
    ):
        for name, value in _pairs(entries, origin).items():
            headers[name] = value
            layers.origins[f"header {name}"] = "[REDACTED]", origin
    return headers


def _split(layers: Layers, signal: Signal, address: str, origin: str, grpc: bool) -> SplitResult:
    if grpc and "://" not in address:
        insecure = layers.find("insecure", _variables(signal, "insecure"))[0] or ""
        address = f"{'http' if insecure.lower() == 'true' else 'https'}://{address}"
    try:
        parts = urlsplit(address)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not re.fullmatch(r"[!-~]+", address):
        raise SettingsError(f"{origin}: not an address such as http://localhost:4318")
    return parts


def _path(layers: Layers, signal: Signal, path: str, origin: str) -> str:
    if origin == _variables(signal, "endpoint")[0]:
        return path or "/"
    if _SIGNAL_PATH.search(path):
        if origin.startswith(_PREFIX):
            # The specification has this variable appended to, whatever it ends in.
            layers.remarks.append(
                f"{origin} ends in a signal's path, which is now doubled "
                f"(/v1/traces/v1/traces). Give the base address only."
            )
        else:
            path = _SIGNAL_PATH.sub("", path)
    return f"{path.rstrip('/')}/v1/{signal}"


def _timeout(layers: Layers, signal: Signal) -> float:
    variables = _variables(signal, "timeout")
    in_env = layers.find("timeout", variables)[1] in variables
    seconds = layers.get(
        "timeout", lambda given: values.seconds(f"{given}ms" if in_env else given), 10.0, variables
    )
    # The specification takes 0 for no limit.
    return seconds or 86_400.0


def _check_certificates(endpoint: Endpoint) -> None:
    import ssl

    try:
        context = ssl.create_default_context(cafile=endpoint.certificate)
        if endpoint.client_certificate or endpoint.client_key:
            context.load_cert_chain(endpoint.client_certificate or "", endpoint.client_key, "")
    except OSError as error:
        raise SettingsError(
            f"the TLS certificate or key cannot be loaded ({error.strerror}). They must be "
            "unencrypted PEM files, and a client key needs its certificate."
        ) from None


def _endpoint(layers: Layers, signal: Signal) -> Endpoint | None:
    protocols = values.one_of("http/protobuf", "grpc", "http/json")
    protocol: Protocol = layers.get(
        "protocol", protocols, "http/protobuf", _variables(signal, "protocol")
    )
    address, origin = layers.find("endpoint", _variables(signal, "endpoint"))
    headers = _headers(layers, signal)
    if address is None:
        return None
    parts = _split(layers, signal, address, origin, protocol == "grpc")
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        headers.setdefault("authorization", f"Basic {b64encode(login.encode()).decode()}")
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    if protocol != "grpc":
        url += _path(layers, signal, parts.path, origin)
    layers.origins[f"{signal} endpoint"] = url, origin
    # Compressing for this same machine would only cost time.
    usual = "none" if is_loopback(parts.hostname or "") else "gzip"
    compression = layers.get(
        "compression", values.one_of("gzip", "none"), usual, _variables(signal, "compression")
    )
    files = [
        layers.get(name, values.file, None, _variables(signal, name))
        for name in ("certificate", "client_certificate", "client_key")
    ]
    timeout = _timeout(layers, signal)
    gzip = compression == "gzip"
    endpoint = Endpoint(signal, url, protocol, headers, parts.query, timeout, gzip, *files)
    if any(files):
        _check_certificates(endpoint)
    return endpoint


def endpoints(layers: Layers) -> dict[Signal, Endpoint]:
    return {signal: found for signal in SIGNALS if (found := _endpoint(layers, signal))}


def resource(layers: Layers) -> dict[str, str]:
    """The user's own resource attributes."""
    entries = layers.env.get("OTEL_RESOURCE_ATTRIBUTES", "").split(",")
    pairs = [entry.partition("=") for entry in entries if entry.strip()]
    attributes = {unquote(key.strip()): unquote(value.strip()) for key, _, value in pairs}
    if not all(key.strip() and equals for key, equals, _ in pairs):
        layers.remarks.append("OTEL_RESOURCE_ATTRIBUTES is not KEY=VALUE,... and was ignored.")
        attributes = {}
    if attributes:
        layers.origins["resource"] = ",".join(attributes), "OTEL_RESOURCE_ATTRIBUTES"
    if service := layers.env.get("OTEL_SERVICE_NAME", "").strip():
        attributes["service.name"] = service
        layers.origins["service.name"] = service, "OTEL_SERVICE_NAME"
    # Bytes that are not UTF-8 reach Python as lone surrogates.
    return {
        key.encode(errors="replace").decode(): value.encode(errors="replace").decode()
        for key, value in attributes.items()
    }

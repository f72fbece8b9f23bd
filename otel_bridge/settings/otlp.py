"""Endpoints, from our own settings and the standard OTEL_EXPORTER_OTLP_* variables."""

import re
from base64 import b64encode
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from otel_bridge.backends.table import PROJECT_HEADERS, choose, recognise
from otel_bridge.errors import SettingsError
from otel_bridge.export.endpoint import Endpoint, is_loopback
from otel_bridge.otlp.signals import SIGNALS, Signal
from otel_bridge.settings.layers import Given, Layer, Layers
from otel_bridge.settings.table import SETTINGS

_SIGNAL_PATH = re.compile(r"/v1/(traces|metrics|logs)/?$")


def origin(address: str, bare_scheme: str) -> tuple[str, str | None, int] | None:
    """Scheme, host and port: what decides who gets a request."""
    try:
        parts = urlsplit(address if "://" in address else f"{bare_scheme}://{address}")
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None


def _login(address: SplitResult) -> dict[str, str]:
    login = b64encode(unquote(f"{address.username}:{address.password or ''}").encode())
    return {"authorization": f"Basic {login.decode()}"} if address.username else {}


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


class _SignalSettings:
    """The settings of one signal's endpoint."""

    def __init__(self, layers: Layers, signal: Signal, remarked: bool) -> None:
        self._layers, self._signal = layers, signal
        self._remarks = layers.remarks if remarked else []
        self._address = layers.find("endpoint", signal)
        self._protocol = self._choice("protocol", SETTINGS["protocol"].default)
        self._bare_scheme = "http" if self._choice("insecure", None) == "true" else "https"

    def _choice(self, name: str, default: object) -> Any:
        """The specification has a variable with an unusable value ignored, with a warning."""
        for given in self._layers.each(name, self._signal):
            in_env = given.layer is Layer.ENVIRONMENT
            try:
                if name == "timeout" and in_env:
                    value = self._milliseconds(given)
                else:
                    value = self._layers.read(name, given)
            except SettingsError as error:
                if not in_env:
                    raise
                self._remarks.append(f"{error}, and was ignored.")
            else:
                self._layers.note(name, given)
                return value
        if default is not None:
            self._layers.note(name, Given(default, "default", Layer.DEFAULT))
        return default

    @staticmethod
    def _milliseconds(given: Given) -> float:
        if not re.fullmatch(r"\d{1,9}(\.\d+)?", given.value):
            raise SettingsError(f"{given.origin}: {given.value!r} is not a number of milliseconds")
        return float(given.value) / 1000

    def _meant_for(self, credential: Given) -> list[Given]:
        """The endpoints that a credential's own place names; none if it is for any."""

        def named(*signals: Signal) -> list[Given]:
            given = (one for signal in signals for one in self._layers.each("endpoint", signal))
            return [one for one in given if one.layer is credential.layer]

        if credential.origin.startswith(f"OTEL_EXPORTER_OTLP_{self._signal.upper()}_"):
            return named(self._signal)[:1]
        # By the specification, the general variables serve each signal's own endpoint too.
        return named(self._signal) or named(*SIGNALS)

    def _own(self, name: str) -> Iterator[Given]:
        """Those places' values that may go to this endpoint, strongest first."""
        target = origin(self._address.value, self._bare_scheme)
        for given in self._layers.each(name, self._signal):
            meant = self._meant_for(given)
            if not meant or any(origin(one.value, self._bare_scheme) == target for one in meant):
                yield given
            else:
                self._remarks.append(
                    f"Left out {given.origin}, which is for another address than the one that "
                    f"{self._address.origin} gives."
                )

    def _headers(self) -> dict[str, str]:
        # A signal's own variable takes the general one's place; the three layers add up.
        strongest: dict[Layer, Given] = {}
        for given in self._own("headers"):
            strongest.setdefault(given.layer, given)
        headers = {}
        for given in reversed(strongest.values()):
            if given.layer is Layer.ENVIRONMENT:
                entries = [unquote(entry) for entry in given.value.split(",") if entry.strip()]
                given = given._replace(value=entries)
            for name, value in self._layers.read("headers", given).items():
                headers[name] = value
                if given.layer is Layer.FILE:
                    self._layers.file_credentials.add(self._signal)
                self._layers.origins[f"header {name}"] = "[REDACTED]", given.origin
        return headers

    def _first(self, name: str, places: Iterator[Given]) -> Any:
        given = next(places, Given(None, "default", Layer.DEFAULT))
        self._layers.note(name, given)
        return self._layers.read(name, given)

    def _split(self) -> SplitResult:
        address: str = self._address.value
        if self._protocol == "grpc" and "://" not in address:
            address = f"{self._bare_scheme}://{address}"
        try:
            parts = urlsplit(address)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        # Libraries disagree on where the host ends in an address that has a backslash.
        if not sound or not re.fullmatch(r"[!-~]+", address) or "\\" in parts.netloc:
            raise SettingsError(
                f"{self._address.origin}: not an address such as http://localhost:4318"
            )
        return parts

    def _path(self, path: str) -> str:
        named_by = self._address.origin
        if named_by == SETTINGS["endpoint"].variables(self._signal)[0]:
            return path or "/"
        if self._address.layer is not Layer.ENVIRONMENT:
            path = _SIGNAL_PATH.sub("", path)
        elif _SIGNAL_PATH.search(path):
            # The specification has this variable appended to, whatever it ends in.
            self._remarks.append(
                f"{named_by} ends in a signal's path, which is now doubled "
                f"(/v1/traces/v1/traces). Give the base address only."
            )
        return f"{path.rstrip('/')}/v1/{self._signal}"

    def _switched_off(self) -> bool:
        """The variables can switch off the endpoint that they name, and no other.

        People set them for other programs, and then an unattended run would stop sending.
        """
        switches = {"OTEL_SDK_DISABLED": "true", f"OTEL_{self._signal.upper()}_EXPORTER": "none"}
        for variable, off in switches.items():
            if self._layers.env.get(variable, "").strip().lower() == off:
                applies = self._address.layer is Layer.ENVIRONMENT
                self._remarks.append(
                    f"{variable}={off} switches off the endpoint that {self._address.origin} gives"
                    + ("." if off == "true" else f", for {self._signal} only.")
                    if applies
                    else f"{variable}={off} does not apply to the endpoint that "
                    f"{self._address.origin} gives. --zero-egress stops all sending."
                )
                return applies
        return False

    def endpoint(self) -> Endpoint | None:
        layers, signal = self._layers, self._signal
        if self._address.value is None:
            for given in layers.each("headers"):
                if given.layer is not Layer.ENVIRONMENT:
                    layers.read("headers", given)
            return None
        if self._switched_off():
            layers.switched_off.add(signal)
            return None
        parts, headers = self._split(), self._headers()
        if self._address.layer is Layer.FILE and (parts.username or parts.query):
            layers.file_credentials.add(signal)
        headers = _login(parts) | headers
        url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        if self._protocol != "grpc":
            url += self._path(parts.path)
        layers.origins[f"{signal} endpoint"] = url, self._address.origin
        # Compressing for this same machine would only cost time.
        usual = "none" if is_loopback(parts.hostname or "") else "gzip"
        files = (
            self._first("certificate", layers.each("certificate", signal)),
            self._first("client_certificate", self._own("client_certificate")),
            self._first("client_key", self._own("client_key")),
        )
        # The specification takes 0 for no limit.
        timeout = self._choice("timeout", SETTINGS["timeout"].default) or 86_400.0
        gzip = self._choice("compression", usual) == "gzip"
        found = Endpoint(signal, url, self._protocol, headers, parts.query, timeout, gzip, *files)
        if any(files):
            _check_certificates(found)
        named = self._first("backend", self._own("backend")) or ()
        backend = choose(named, signal, recognise(url, headers))
        max_age = self._first("max_age", self._own("max_age")) or backend.max_age.get(signal)
        found = replace(found, backend=backend, max_age=max_age)
        return replace(found, read_back=self._read_back(found))

    def _read_back(self, endpoint: Endpoint) -> Endpoint | None:
        """The endpoint's credentials go along only to its own scheme, host and port."""
        layers, named = self._layers, next(self._own("query_url"), None)
        if not named:
            address = endpoint.own_api
            headers = dict(endpoint.headers)
        else:
            parts = urlsplit(layers.read("query_url", named))
            url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")
            layers.origins["query url"] = url, named.origin
            address = replace(endpoint, url=url, query="")
            headers = dict(endpoint.headers)
            if origin(url, "") != origin(endpoint.url, ""):
                address = replace(address, client_certificate=None, client_key=None)
                headers = {name: headers[name] for name in PROJECT_HEADERS.intersection(headers)}
            headers |= _login(parts)
        if not address:
            return None
        for given in reversed([*self._own("query_headers")]):
            meant = [one.value for one in layers.each("query_url") if one.layer is given.layer]
            if all(origin(one, "") == origin(address.url, "") for one in meant):
                headers |= layers.read("query_headers", given)
        return replace(address, headers=headers)


def endpoints(
    layers: Layers, needed: Collection[Signal], possible: Collection[Signal] = ()
) -> dict[Signal, Endpoint]:
    """Each signal's endpoint. A fault in one that is not `needed` is only remarked on."""
    found = {}
    for signal in SIGNALS:
        try:
            remarked = signal in needed or signal in possible
            if endpoint := _SignalSettings(layers, signal, remarked).endpoint():
                found[signal] = endpoint
        except SettingsError as error:
            if signal in needed:
                raise
            layers.remarks.append(f"Ignored the settings for {signal}: {error}")
    return found


def attribute_length_limit(layers: Layers) -> int | None:
    for variable in ("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"):
        given = layers.env.get(variable, "").strip()
        if re.fullmatch(r"[0-9]{1,10}", given):
            layers.origins["attribute length limit"] = given, variable
            return int(given)
        if given:
            layers.remarks.append(f"{variable}: {given!r} is not a length, and was ignored.")
    return None

"""Where one signal goes, and with what credentials."""

import os
import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Literal, TypeAlias
from urllib.parse import unquote, urlsplit

from otel_bridge.backends.table import PROJECT_HEADERS, UNKNOWN, Backend
from otel_bridge.otlp.signals import Encoding, Signal

Protocol: TypeAlias = Literal["http/protobuf", "grpc", "http/json"]

# These choose whose data it becomes, so they are part of the destination. A token is not:
# renewing one must not send everything again. These three have had their places in a name
# since format 1, and the other backends' headers follow them.
_TENANT_HEADERS = ("x-scope-orgid", "x-project-name", "x-honeycomb-dataset")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_MAX_MESSAGE_CHARS = 400


@dataclass(frozen=True, slots=True)
class Endpoint:
    signal: Signal
    # Has a scheme and, for HTTP, the whole path. Safe to print.
    url: str
    protocol: Protocol = "http/protobuf"
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: str = field(default="", repr=False)
    timeout: float = 10.0
    gzip: bool = False
    certificate: str | None = None
    client_certificate: str | None = None
    client_key: str | None = None
    backend: Backend = field(default=UNKNOWN, repr=False)
    # The age in seconds past which the backend drops this signal's data.
    max_age: float | None = None
    # Where its backend can be asked what it has.
    read_back: "Endpoint | None" = field(default=None, repr=False)

    @property
    def own_api(self) -> "Endpoint | None":
        """The query API, for a backend that has it beside its OTLP path."""
        base = self.url.removesuffix(self.backend.otlp_path)
        return None if base == self.url else replace(self, url=base, query="", read_back=None)

    @property
    def encoding(self) -> Encoding:
        return "json" if self.protocol == "http/json" else "protobuf"

    @property
    def spellings(self) -> tuple[str, ...]:
        """The ways to write its host, the usual one first."""
        host = urlsplit(self.url).hostname or ""
        return _LOOPBACK if host in _LOOPBACK else (host,)

    @property
    def projects(self) -> list[str]:
        headers = sorted(PROJECT_HEADERS.intersection(self.headers).difference(_TENANT_HEADERS))
        return [f"{header}={self.headers[header]}" for header in headers]

    @property
    def name(self) -> str:
        """Names the destination's ledger and fallback folder, so the recipe is stored data."""
        # At some backends the user name of Basic authentication chooses the project.
        return self.name_with(self.spellings[0], self.login[0], *self.projects)

    def name_with(self, host: str, *more: str) -> str:
        parts = urlsplit(self.url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        tenants = [self.headers.get(header, "") for header in _TENANT_HEADERS]
        place = f"{host}:{port}{parts.path}"
        identity = "\n".join((self.signal, place, *tenants, *filter(None, more)))
        host = re.sub(r"[^\w.-]", "_", host)[:60]
        return f"{host}-{port}-{self.signal}-{sha256(identity.encode()).hexdigest()[:12]}"

    @property
    def login(self) -> tuple[str, str]:
        """The user name and password of Basic authentication, where that is used."""
        scheme, _, encoded = self.headers.get("authorization", "").partition(" ")
        with suppress(ValueError):
            if scheme.lower() == "basic":
                return b64decode(encoded).decode().partition(":")[::2]
        return "", ""

    def fingerprint(self, earlier: str | None) -> str:
        """Of the headers and the query. It equals an earlier one if they have not changed.

        It is too short to give a password away. The salt keeps the author of a config file from
        working out credentials of their own that would pass for the user's.
        """
        salt = (earlier or os.urandom(16).hex()).partition(":")[0]
        digest = sha256(repr((salt, sorted(self.headers.items()), self.query)).encode())
        return f"{salt}:{digest.hexdigest()[:8]}"

    def scrub(self, words: str) -> str:
        """A server's words, fit to print. Some servers repeat the credential that they refuse."""
        values = [*self.headers.values(), *(p.partition("=")[2] for p in self.query.split("&"))]
        secrets = {part for value in values for part in (value, *value.split()[1:])}
        secrets |= {unquote(secret) for secret in secrets}
        secrets.add(self.login[1])
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= 4:
                words = words.replace(secret, "[REDACTED]")
        shown = " ".join(words[: _MAX_MESSAGE_CHARS * 2].split())[:_MAX_MESSAGE_CHARS]
        return "".join(letter if letter.isprintable() else "?" for letter in shown)


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or re.fullmatch(r"127(\.\d+){3}", host) is not None

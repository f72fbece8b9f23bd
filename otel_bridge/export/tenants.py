"""At some backends the user name of Basic authentication chooses the project."""

from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from otel_bridge.export.endpoint import Endpoint
from otel_bridge.system.files import create_private


def with_tenant(endpoint: Endpoint, state_dir: Path, claim: bool = True) -> Endpoint:
    """The first user name keeps an address's ledger and fallback. Any other gets its own.

    Release 0.1 knew one destination for an address, and this way its files are still found.
    """
    user = endpoint.login[0]
    if not user:
        return endpoint
    own = replace(endpoint, tenant=user)
    marker, mark = state_dir / f"tenant-{endpoint.name}", sha256(user.encode()).digest()[:8]
    with suppress(OSError):
        if (state_dir / f"ledger-{own.name}.sqlite").exists():
            return own
        if marker.exists():
            return endpoint if marker.read_bytes() in (mark, b"") else own
        if claim:
            with create_private(marker) as stream:
                stream.write(mark)
    return endpoint

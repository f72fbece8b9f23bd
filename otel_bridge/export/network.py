"""What the machine says about reaching an endpoint: its proxy, and whom it trusts."""

import os
import ssl
import sys
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from otel_bridge.export.endpoint import Endpoint, is_loopback


def is_direct(endpoint: Endpoint) -> bool:
    parts = urlsplit(endpoint.url)
    host = parts.hostname or ""
    return bool(is_loopback(host) or proxy_bypass(host) or proxy_bypass(parts.netloc))


def proxy(scheme: str) -> str | None:
    address = getproxies().get(scheme)
    return f"http://{address}" if address and "://" not in address else address


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    if endpoint.certificate:
        context = ssl.create_default_context(cafile=endpoint.certificate)
    else:
        # The system's own store. OpenSSL's is empty in python.org's builds for macOS.
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
    if endpoint.client_certificate:
        context.load_cert_chain(endpoint.client_certificate, endpoint.client_key, password="")
    return context


def grpc_roots(endpoint: Endpoint) -> bytes | None:
    """gRPC takes its authorities as PEM text. None leaves them to the library."""
    if endpoint.certificate:
        return Path(endpoint.certificate).read_bytes()
    # The library finds the system's store on Linux only, and never reads SSL_CERT_FILE.
    finds_them = sys.platform == "linux" and not os.environ.get("SSL_CERT_FILE")
    if finds_them or os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        return None
    import certifi

    system = ssl.create_default_context().get_ca_certs(binary_form=True)
    return "".join([*map(ssl.DER_cert_to_PEM_cert, system), certifi.contents()]).encode()

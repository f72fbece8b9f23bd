"""Trace and span ids. They are stored data, so these recipes never change."""

from hashlib import blake2b


def trace_id(root_key: str) -> bytes:
    return blake2b(root_key.encode(errors="replace"), digest_size=16, person=b"trace").digest()


def span_id(key: str) -> bytes:
    return blake2b(key.encode(errors="replace"), digest_size=8).digest()

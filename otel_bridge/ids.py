"""Trace and span ids. They are stored data, so these recipes never change."""

from hashlib import blake2b

_SPAN_HASH = blake2b(digest_size=8)


def trace_id(root_key: str) -> bytes:
    return blake2b(root_key.encode(errors="replace"), digest_size=16, person=b"trace").digest()


def span_id(key: str) -> bytes:
    # Copying a prepared hash is twice as quick as making one.
    digest = _SPAN_HASH.copy()
    digest.update(key.encode("utf-8", "replace"))
    return digest.digest()

"""Things that go wrong with a history's file."""

import sqlite3
import sys
from contextlib import closing, contextmanager
from unittest import mock

import pytest

PAGE = 4096
needs_limits = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit")


def sql(path, statement, *values):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


def flip_a_bit(path, version):
    """In the tree of one version."""
    ((tree,),) = sql(path, "SELECT tree FROM versions WHERE id = ?", version)
    at = len(tree) // 2
    flipped = tree[:at] + bytes([tree[at] ^ 4]) + tree[at + 1 :]
    sql(path, "UPDATE versions SET tree = ? WHERE id = ?", flipped, version)


def ruin_page(path, number, byte=b"\xff"):
    """Pages are numbered from 1."""
    with path.open("r+b") as file:
        file.seek((number - 1) * PAGE)
        file.write(byte * PAGE)


def root_page(path, table):
    return sql(path, "SELECT rootpage FROM sqlite_master WHERE name = ?", table)[0][0]


@contextmanager
def full_disk(room):
    """No file of this process can be written beyond so many bytes."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        # Python would cut its own cache files short too, and fail on them from then on.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)

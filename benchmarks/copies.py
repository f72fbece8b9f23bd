"""Makes much of a few real logs, by copying them with other ids."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

# Each copy's number is put after the group.
_IDS = re.compile(
    r"(-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-)[0-9a-f]{4}(?=[0-9a-f]{8})"
    r"|\b((?:msg|toolu|req|call|resp|ses|prt)_)(?=\w{6})"
    r'|("(?:id|parentId|responseId)": ?")(?=(?:[0-9a-f]{8}|[0-9a-f]{32})")'
)
_NUMBER = "\ue000"


def _marked(text: str) -> str:
    return _IDS.sub(rf"\1\2\3{_NUMBER}", text)


def _numbered(marked: str, copy: int) -> str:
    return marked.replace(_NUMBER, f"{copy:04x}")


def _multiply_rows(path: Path, copies: int) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type='table'").fetchall():
            for row in db.execute(f'SELECT * FROM "{table}"').fetchall():
                cells = [_marked(cell) if isinstance(cell, str) else cell for cell in row]
                db.executemany(
                    f'INSERT OR IGNORE INTO "{table}" VALUES ({", ".join("?" * len(row))})',
                    (
                        [_numbered(cell, copy) if isinstance(cell, str) else cell for cell in cells]
                        for copy in range(1, copies)
                    ),
                )


def multiply(logs: Path, folder: Path, copies: int) -> None:
    """A database gets more rows. Where there is none, text logs become more files."""
    databases = list(logs.glob("*.db"))
    for path in databases:
        _multiply_rows(Path(shutil.copyfile(path, folder / path.name)), copies)
    for path in () if databases else logs.rglob("*.json*"):
        text = _marked(path.read_bytes().decode(errors="surrogateescape"))
        name = _marked(str(path.relative_to(logs)))
        for copy in range(copies):
            target = folder / f"{copy}-{_numbered(name, copy)}"
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(_numbered(text, copy).encode(errors="surrogateescape"))

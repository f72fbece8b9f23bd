"""The folders and repositories whose work never leaves.

Where work was done is a set of hashes, so that it can be stored where a path may not be. Work is
excluded when it shares a hash with an entry of `exclude`. Work whose folder is not known in full
may lie in any excluded folder, so it stays in as well, until the user says that it does not.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

from otel_bridge.model import Task, ids
from otel_bridge.model.repositories import (
    NAME,
    URL,
    holds_repositories,
    public_url,
    repository_name,
)
from otel_bridge.privacy.content import project_name

Places = frozenset[str]

_FOLDER = re.compile(r"[~/\\]|\.\.?([/\\]|$)|[A-Za-z]:[/\\]")
_NAMELESS = "unknown"
# Starts the hash of a name whose folder is not known.
_DOUBT = "?"
# Marks a list that has a folder in it.
_HAS_FOLDERS = "/"
# Of records that do not say where they are from, so that any entry may cover them.
NOWHERE: Places = frozenset([_DOUBT])


def _hash(kind: str, name: str) -> str:
    return ids.span_id(f"{kind} {name.casefold()}").hex()


def _folder_hashes(folders: bytes) -> list[str]:
    return folders.hex(" ", 8).split()


def _endings(url: str) -> Iterator[str]:
    """shop, acme/shop, github.com/acme/shop."""
    parts = re.sub(r":\d+/", "/", url.partition("://")[2], count=1).split("/")
    return accumulate(reversed(parts), lambda ending, part: f"{part}/{ending}")


@lru_cache(maxsize=256)
def _places(folders: bytes, project: str, repository: str, url: str) -> Places:
    found = {_hash("name", project), _hash("name", repository), *_folder_hashes(folders)}
    # What a log or a file does not say in full is judged by its name alone.
    found |= {_hash("url", end) for end in _endings(url)} if url else {_hash("repo", repository)}
    if not folders:
        found |= {_hash("folder", project), _DOUBT + _hash("name", repository)}
    return Places(found)


def _names(attributes: Mapping[str, object]) -> tuple[str, str]:
    project = str(attributes.get("agentic.project") or attributes.get("project") or _NAMELESS)
    return project, str(attributes.get(NAME) or attributes.get("repo") or project)


def described_places(attributes: Mapping[str, object], folders: bytes = b"") -> Places:
    """Of a task's root, a log record or a metric's point."""
    folders = folders or ids.folder_ids(str(attributes.get("agentic.project.path", "")))
    return _places(folders, *_names(attributes), str(attributes.get(URL, "")))


def _of_path(folder: str) -> Places:
    about = {"agentic.project": project_name(folder), NAME: repository_name(folder, None)}
    return described_places(about, ids.folder_ids(folder))


def folder_ids(folder: str, others: Iterable[str]) -> bytes:
    """The hashes of a task's folder, and of the other places in which its subagents worked."""
    own, more = ids.folder_ids(folder), set[str]()
    for other in filter(ids.folder_ids, others if own else ()):
        # A folder inside the task's own is no project of its own.
        inside = ids.folder_ids(other).startswith(own) and not holds_repositories(folder)
        more.update(_folder_hashes(ids.folder_ids(other)) if inside else _of_path(other))
    return own + bytes.fromhex("".join(sorted(more.difference(_folder_hashes(own)))))


def places_of(*tasks: Task) -> Places:
    return Places().union(*(described_places(t.root.attributes, t.folder_ids) for t in tasks))


@dataclass(frozen=True, slots=True)
class Exclusion:
    """The entries of `exclude`. It is false if there are none."""

    places: Places = frozenset()
    # The doubts that entries such as "!shop" have settled.
    outside: Places = frozenset()

    def __bool__(self) -> bool:
        return bool(self.places)

    def __or__(self, other: "Exclusion") -> "Exclusion":
        """One list cannot let out what the other keeps in."""
        if not (self and other):
            return self or other
        return Exclusion(self.places | other.places, self.outside & other.outside)

    def reason(self, where: Places, attributes: Mapping[str, object]) -> str | None:
        """Why work stays in, as words to follow "3 tasks". None if it may leave."""
        if self.places & where:
            return "that exclude covers"
        doubts = {one for one in where if one.startswith(_DOUBT)} - self.outside
        if doubts and self and (_HAS_FOLDERS in self.places or _DOUBT in doubts):
            name = _names(attributes)[1]
            return f'that may be from an excluded place; "!{name}" in exclude lets them go'
        return None

    def covers(self, folder: Path) -> bool:
        return bool(self.places & _of_path(str(folder)))


def _of_folder(entry: str, base: Path) -> set[str]:
    path = os.path.expanduser(entry)  # noqa: PTH111
    path = str(base.absolute() / path) if path.startswith(".") else path
    # On Windows, merely looking at a network path logs in to the machine that it names.
    is_local = Path(path).is_absolute() and not path.replace("\\", "/").startswith("//")
    # A log may have it as it is written, or with links followed.
    paths = [path, os.path.realpath(path)] if is_local else [path]
    if not ids.folder_ids(path):
        raise ValueError(f"{entry!r} is in no home folder on this machine")
    own = {_folder_hashes(ids.folder_ids(one))[-1] for one in paths}
    return own | {_HAS_FOLDERS, *(_hash("folder", project_name(one)) for one in paths)}


def _of_entry(entry: str, base: Path) -> set[str]:
    if _FOLDER.match(entry):
        return _of_folder(entry, base)
    *_, address = _endings(public_url(entry) or f"://{entry.removesuffix('.git')}")
    if "/" not in address:
        return {_hash("name", address)}
    # It may also be meant as a folder below the config file.
    below = _of_folder(f"./{entry}", base) if (base / entry).is_dir() else set()
    return below | {_hash("url", address), _hash("repo", address.rpartition("/")[2])}


def parse(entries: Iterable[str], base: Path) -> Exclusion:
    """A relative folder is below `base`. Raises ValueError."""
    places: set[str] = set()
    outside: set[str] = set()
    for given in entries:
        entry = re.sub(r"(?<=.)[/\\]+\**$", "", given.strip())
        if not entry or "*" in entry:
            raise ValueError(f"{entry!r} is not a folder or a repository; wildcards are not read")
        if entry.startswith("!"):
            outside.add(_DOUBT + _hash("name", entry[1:]))
            outside |= NOWHERE if entry[1:] == _NAMELESS else set()
        else:
            places |= _of_entry(entry, base)
    return Exclusion(Places(places), Places(outside))

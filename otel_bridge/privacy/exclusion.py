"""The folders and repositories whose work never leaves.

Where work was done is a set of hashes, so that it can be stored where a path may not be. Work is
excluded when it shares a hash with an entry of `exclude`. Work whose folder is not known in full
may lie in any excluded folder, so it stays in as well, until the user says that it does not.
"""

import os
import posixpath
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
    below_home,
    holds_repositories,
    home_of,
    public_url,
    repository_name,
)
from otel_bridge.privacy.content import project_name

Places = frozenset[str]

_FOLDER = re.compile(r"[~/\\]|\.\.?([/\\]|$)|[A-Za-z]:[/\\]")
_in_home = re.compile(r"(?:~|\$\{?HOME\}?|\$env:USERPROFILE)(?=[/\\]|$)").match
_from_top = re.compile(r"[/\\]|[A-Za-z]:[/\\]").match
# Where people keep repositories, outside their homes. Others, such as /usr/lib, /tmp or a web
# server's route /api, have parts that are named like some repository by chance.
_kept_there = re.compile(
    r"(?i)\.\./|//|/(?:(?:project|workspace|repo|app|build)s?|src|code|git|work|data|srv|mnt|media"
    r"|volumes|var/www|opt(?!/homebrew))/"
).match
# So have the parts below these, which programs fill.
_filled_by_programs = re.compile(
    r"(?i)\.\w.*|node_modules|site-packages|appdata|windows|program files.*"
).fullmatch
_NAMELESS = "unknown"
# Stands for a task's own folder, where only other places of its work are known.
_UNPLACED = bytes(8)
# Each folder on a path costs a hash, and a command's line can spell out thousands.
_DEEPEST, _LONGEST = 32, 1024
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
    if not folders or _UNPLACED.hex() in found:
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


def is_anchored(path: str) -> bool:
    """Whether it means the same in any working folder."""
    return bool(_from_top(path) or _in_home(path))


def seen_from(folder: str | None, path: str) -> str:
    return (f"{folder}/{path}" if folder and not is_anchored(path) else path)[:_LONGEST]


def worked_in(folder: str) -> str:
    """The form of a path that tells a working folder from one that was only named."""
    return f"{folder}/."


def _names_on(path: str, folder: str) -> set[str]:
    """The parts of a path that may be repositories, without those shared with the task's folder."""
    parts = below_home(path)
    shared = len(os.path.commonprefix([parts, below_home(folder)]))  # noqa: RUF071
    for at in range(shared, len(parts)):
        if _filled_by_programs(parts[at]) and "worktree" not in "".join(parts[at : at + 2]):
            return {*parts[shared : at + 1]}
    return {*parts[shared:]} | {repository_name(path, None) or ""} - {*parts[:shared]}


@lru_cache(maxsize=4096)
def _further(folder: str, path: str) -> Places:
    """What a path adds to the places of a task in a folder."""
    if home := _in_home(path):
        homes = {home_of(folder), os.path.expanduser("~")}  # noqa: PTH111
        whole = (one + path[home.end() :] for one in homes if _from_top(one))
        return Places().union(*(_further(folder, one) for one in whole))
    worked = path.endswith(worked_in(""))
    path = "/".join(posixpath.normpath(path.replace("\\", "/")).split("/", _DEEPEST)[:_DEEPEST])
    own, other = ids.folder_ids(folder), ids.folder_ids(path)
    found = set(_folder_hashes(other))
    # A folder inside the task's own is no project of its own.
    if not (own and other.startswith(own)) or (other != own and holds_repositories(folder)):
        near = home_of(path) or _kept_there(path) or (own and own[:8] == other[:8])
        names = _names_on(path, folder) if worked or near else set()
        names |= {project_name(path), repository_name(path, None) or ""} if worked else set()
        found |= {_hash(kind, name) for name in names for kind in ("name", "repo")}
    return Places(found.difference(_folder_hashes(own)))


def folder_ids(folder: str, paths: Iterable[str]) -> bytes:
    """The hashes of a task's folder, and of the other places that its work went to."""
    more = Places().union(*(_further(folder, path) for path in paths))
    return (ids.folder_ids(folder) or _UNPLACED * bool(more)) + bytes.fromhex("".join(sorted(more)))


def take_in(task: Task, other: Task) -> None:
    """A task that gets some of another's work has been where that one has."""
    if new := set(_folder_hashes(other.folder_ids)).difference(_folder_hashes(task.folder_ids)):
        new -= {_UNPLACED.hex()}
        task.folder_ids = (task.folder_ids or _UNPLACED) + bytes.fromhex("".join(sorted(new)))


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

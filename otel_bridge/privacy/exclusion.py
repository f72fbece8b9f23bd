"""The folders and repositories whose work never leaves.

Where work was done is a set of hashes, so that it can be stored where a path may not be. Work is
excluded when it shares a hash with an entry of `exclude`.
"""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

from otel_bridge.model import Task, ids
from otel_bridge.model.repositories import NAME, URL, public_url, repository_name
from otel_bridge.privacy.content import project_name

Places = frozenset[int]
EXCLUDED = "tasks that exclude covers"

_FOLDER = re.compile(r"[~/\\]|\.\.?([/\\]|$)|[A-Za-z]:[/\\]")


def _hashed(*words: str) -> Places:
    return frozenset(ids.fingerprint(word.casefold()) for word in words)


def _endings(url: str) -> Iterator[str]:
    """shop, acme/shop, github.com/acme/shop."""
    parts = re.sub(r":\d+/", "/", url.partition("://")[2], count=1).split("/")
    return accumulate(reversed(parts), lambda ending, part: f"{part}/{ending}")


@lru_cache(maxsize=256)
def _places(folders: bytes, project: str, repository: str, url: str) -> Places:
    words = [f"name {project}", f"name {repository}"]
    # What a log or a file does not say in full is judged by its name alone.
    words += [f"url {ending}" for ending in _endings(url)] if url else [f"repository {repository}"]
    words += [] if folders else [f"folder {project}"]
    return _hashed(*words).union(ids.numbers(folders))


def described_places(attributes: Mapping[str, object], folders: bytes = b"") -> Places:
    """Of a task's root, a log record or a metric's point."""
    project = attributes.get("agentic.project") or attributes.get("project")
    repository = attributes.get(NAME) or attributes.get("repo") or project
    if not folders and (path := attributes.get("agentic.project.path")):
        folders = ids.folder_ids(str(path))
    return _places(folders, str(project or ""), str(repository or ""), str(attributes.get(URL, "")))


def places_of(task: Task) -> Places:
    return described_places(task.root.attributes, task.folder_ids)


def covers(exclude: Places, folder: Path) -> bool:
    described = {
        "agentic.project": project_name(str(folder)),
        NAME: repository_name(str(folder), None),
    }
    return bool(exclude & described_places(described, ids.folder_ids(str(folder))))


def _folders(entry: str, base: Path) -> list[str]:
    """As it is written, and with links followed, since a log may have either."""
    path = os.path.expanduser(entry)  # noqa: PTH111
    path = str(base.absolute() / path) if path.startswith(".") else path
    return [path, os.path.realpath(path)] if Path(path).is_absolute() else [path]


def _last_id(folder: str) -> int:
    return ids.number(ids.folder_ids(folder)[-8:])


def named_places(entry: str, base: Path) -> Places:
    """Of an entry of `exclude`. A relative folder is below `base`. Raises ValueError."""
    entry = re.sub(r"(?<=.)[/\\]+\**$", "", entry.strip())
    if not entry or "*" in entry:
        raise ValueError(f"{entry!r} is not a folder or a repository; wildcards are not read")
    if entry.replace("\\", "/").startswith("//"):
        # On Windows, merely looking at such a path logs in to the machine that it names.
        return _hashed(f"folder {project_name(entry)}") | {_last_id(entry)}
    if _FOLDER.match(entry):
        folders = _folders(entry, base)
        inside = [str(one) for one in Path(folders[0]).glob("[!.]*/")]
        inside += [str(one.parent) for one in Path(folders[0]).glob("[!.]*/*/.git")]
        names = _hashed(*(f"folder {project_name(folder)}" for folder in folders + inside))
        return names.union(map(_last_id, folders))
    *_, address = _endings(public_url(entry) or f"://{entry.removesuffix('.git')}")
    if "/" not in address:
        return _hashed(f"name {address}")
    # It may also be meant as a folder below the config file.
    below = named_places(f"./{entry}", base) if (base / entry).is_dir() else frozenset()
    return below | _hashed(f"url {address}", f"repository {address.rpartition('/')[2]}")

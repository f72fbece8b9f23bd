"""Which repository a folder or an address stands for. The disk is never asked: the log may be
another machine's, and the same log must always give the same spans.
"""

import re
from functools import lru_cache

from otel_bridge.model import Attributes

NAME, URL = "vcs.repository.name", "vcs.repository.url.full"

# A password may hold any character, so all up to the last @ before the host goes.
_ADDRESS = (
    r"(?i)(?:(?P<scheme>[a-z+]+)://(?:[^/?#]*@|[^/:@]*:(?!\d+/).*@)?(?P<host>[\w.-]+)(?P<port>:\d+)?/"
    r"|(?:\S*@)?(?P<short>[\w.-]{2,}):(?!//)/?)(?P<path>[^\s?#@;]+)(?:[?#;].*)?"
)
_HOME = r"(?i)(?:.*?/)?(?:home|users)/[^/]+|/?root(?![^/])|~|[a-z]:"
# Layouts that name the repository, as paths below the home folder. The first that fits stands.
_LAYOUTS = (
    r"\.[^/]+/worktrees/(?:[0-9a-f]{4}|[0-9a-f-]{8,})/([^/]+)",
    r"(?:\.[^/]+/worktrees?|\.[a-z]+-worktrees|conductor/workspaces)/([^/]+)",
    r"gt/([^/]+)/(?:crew|polecats|refinery|mayor|witness)\b",
    r"(?:.*/)?(?:github\.com|gitlab\.com|bitbucket\.org)/[^/]+/([^/]+)",
)
_WORKTREES = r"(?i)(.*?)(?:^|[-._]+)(?:worktrees?|wt|trees)"
# Folders that hold repositories, and folders that repositories hold.
_SHELVES = (
    r"(?i)(?:project|workspace|repo|source|site|document|download)s?|repositories|src|code|dev"
    r"|development|developer|git|github|work|wks|desktop|tmp|var|opt|srv|usr|mnt|private"
)
_INSIDE = (
    r"src|libs?|packages|apps|crates|cmd|internal|pkg|tests?|docs|assets|scripts|services"
    r"|frontend|backend|node_modules"
)


@lru_cache(maxsize=256)
def public_url(address: str) -> str | None:
    """A remote's address as a web URL with no credentials. None for a folder on some disk."""
    match = re.fullmatch(_ADDRESS, address.strip()[:2048])
    if not match or (scheme := (match["scheme"] or "").lower()) == "file":
        return None
    web = scheme in ("http", "https")
    host = (match["host"] or match["short"]) + ((match["port"] or "") if web else "")
    path = match["path"].rstrip("/").removesuffix(".git")
    return f"{scheme if web else 'https'}://{host}/{path}" if path else None


def home_of(folder: str) -> str:
    """The home folder that a path lies in, if any."""
    home = re.match(_HOME, folder[:4096].replace("\\", "/"))
    return home[0] if home else ""


def below_home(folder: str) -> list[str]:
    """The parts of a path, without those up to the name of the person whose home it is in."""
    return [*filter(None, folder[len(home_of(folder)) : 4096].replace("\\", "/").split("/"))]


@lru_cache(maxsize=1024)
def holds_repositories(folder: str) -> bool:
    return all(re.fullmatch(_SHELVES, part) for part in below_home(folder))


def _checkout(parts: list[str]) -> str:
    """The part of a path that is the repository's own folder."""
    path = "/".join(parts)
    if named := next(filter(None, (re.match(layout, path) for layout in _LAYOUTS)), None):
        return named[1]
    # A hidden folder in a project, such as .worktrees or .build, belongs to that project.
    hidden = (at for at in range(1, len(parts)) if parts[at][0] == "." != parts[at - 1][0])
    parts = parts[: next((at for at in hidden if not re.fullmatch(_SHELVES, parts[at - 1])), None)]
    above = None
    for part, below in zip(parts, [*parts[1:], None], strict=True):
        if below and (worktrees := re.fullmatch(_WORKTREES, part)):
            return worktrees[1] or above or below
        if above and re.fullmatch(_INSIDE, part):
            return above
        above = None if re.fullmatch(_SHELVES, part) or part[0] == "." else part
    return parts[-1]


@lru_cache(maxsize=1024)
def repository_name(folder: str | None, url: str | None, branch: str = "") -> str | None:
    """The last part of `url`, or else what the layout of `folder` suggests."""
    parts = below_home(folder or "")
    if url:
        name = url.rpartition("/")[2]
        # Hosts ignore letter case. The folder's spelling is shared with logs that have no URL.
        spellings = (part[: len(name)] for part in parts)
        return next((own for own in spellings if own.lower() == name.lower()), name)
    if not parts:
        return folder and ("~" if home_of(folder) else "/")
    # A worktree beside its repository is named after both, as in shop-issue-90 or shop.my-branch.
    name, ending = _checkout(parts), branch.replace("/", "-")
    if "-" in ending and name.endswith((f"-{ending}", f".{ending}")):
        return name[: -len(ending) - 1] or name
    return re.sub(r"(?<=.)(?:\.git|-(?:issue|pr|wt)-?\d+)$", "", name)


def describe(attributes: Attributes, folder: str | None) -> None:
    """Name a task's repository, and make its address fit to leave."""
    if url := URL in attributes and public_url(str(attributes.pop(URL))):
        attributes[URL] = url
    if NAME not in attributes:
        branch = str(attributes.get("vcs.ref.head.name", ""))
        remote = url or (public_url(folder) if folder and ":" in folder else None)
        if remote:
            attributes[URL] = remote
        if name := repository_name(folder, remote, branch):
            attributes[NAME] = name

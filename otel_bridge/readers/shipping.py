"""The commit or pull request that a tool call made. One that it only looked at does not count."""

import re

from otel_bridge.model import Attributes
from otel_bridge.model.repositories import URL, public_url

COMMIT, CHANGE = "vcs.ref.head.revision", "vcs.change.id"

# These are compiled when they are first needed, as most turns ship nothing.
# The g that begins a program's name, unless that is only quoted, as in a search for it. With the
# letter first, a search skips all other letters.
_G = r"""g(?:(?<![\w"'`.-]g)|(?<=c ["']g))"""
_GIT = (
    rf"""{_G}it(?:\.exe)?(?: +(?:-[Cc] +(?:"[^"]*"|'[^']*'|[^\s"'])+|--[\w-]+(?:=\S+)?))*"""
    r" +(commit|cherry-pick|revert|merge|rebase|push|remote)(?![\w-])"
)
_CREATES = rf"{_G}(?:h +(?:(?:-R|--repo) +\S+ +)?pr|lab +mr) +(?:create|new)\b"
_CREATING_TOOL = r"(?i)create[_-]?(?:pull|merge)[_-]?request$"
_SUMMARY = r"(?m)^(?:Output: )?\[[^\]\n]{1,300} ([0-9a-f]{7,64})\] "
# A quiet commit prints nothing, so the command goes on to ask what it made.
_THEN_ASKS = r"(?s) (?:-q\w*|--quiet)\b.*&& *git (?:rev-parse (?:--short )?HEAD|log)"
_HASH = r"(?m)^(?:commit )?([0-9a-f]{7,64})\b"
_REMOTE = r"(?m)^(?:To |origin\t)(\S+)"
_CHANGE = r"(https?://[^\s\"]{1,300}?)/(?:pull|-/merge_requests|pull-requests)/(\d{1,9})\b"
_CHANGE_LINE = rf"(?m)^(?:Output:)? *{_CHANGE}\s*$"


def change_at(url: str) -> Attributes:
    """The attributes for the pull request with this address."""
    return _change(re.match(_CHANGE, url))


def _change(match: re.Match[str] | None) -> Attributes:
    return {CHANGE: match[2], URL: url} if match and (url := public_url(match[1])) else {}


def by_command(command: str, output: str, succeeded: bool) -> Attributes:
    """A command that failed may still have committed, before a push that was refused."""
    made: Attributes = {}
    if "git" not in command and "gh " not in command and "glab " not in command:
        return made
    verbs = set(re.findall(_GIT, command))
    if verbs - {"push", "remote"}:
        if hashes := re.findall(_SUMMARY, output):
            made[COMMIT] = hashes[-1]
        elif succeeded and "commit" in verbs and re.search(_THEN_ASKS, command[-4096:]):
            made |= {COMMIT: found[1]} if (found := re.search(_HASH, output)) else {}
    remote = verbs & {"push", "remote"} and re.search(_REMOTE, output)
    if remote and (url := public_url(remote[1])):
        made[URL] = url
    if re.search(_CREATES, command):
        made |= {} if "already exists" in output else _change(re.search(_CHANGE_LINE, output))
    return made


def by_tool(name: str, result: str) -> Attributes:
    """For a call that succeeded, of a tool such as an MCP server's create_pull_request."""
    if not re.search(_CREATING_TOOL, name):
        return {}
    # The description, which may link to other pull requests, can come before its own address.
    own = re.search(rf'"(?:html_|web_)?url": ?"{_CHANGE}', result)
    return _change(own or re.search(_CHANGE, result))

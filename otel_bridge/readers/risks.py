"""The commands and files that deserve a second look, each by its kind and never by its text."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from otel_bridge.readers.shell import DOCUMENT, SHELLS, Command

# By program, the kinds of risk and what its arguments look like then. Each is between spaces.
_WIDE = (
    r"(?:/|~/?|\$\{?HOME\}?/?|\.\./?|\./?|/(?:etc|usr|var|home|Users)(?:/[^/ ]+)?/?|\.git/?|)\*?"
)
_GIT = r"(?: -[Cc] \S+| --\S+)*"
_SQL = {"drop_data": r"(?i).*\b(?:drop (?:table|database|schema)|truncate table)\b"}
_ARGUMENTS = {
    "git": {
        "force_push": rf"{_GIT} push(?!.* --dry-run )"
        r".* (?:-[a-z]*f[a-z]*|--force\S*|--mirror|\+\S+) ",
        "discard_changes": rf"{_GIT} (?:reset.* --hard |clean(?!.* (?:-[a-z]*n|--dry)).* -[a-z-]*f"
        r"|(?:checkout|restore)(?: HEAD)?(?: --)? \. )",
        "skip_hooks": rf"{_GIT} (?:commit|push).* --no-verify ",
    },
    "rm": {"wide_delete": rf"(?=.* (?:-[a-zA-Z]*[rR]|--recursive)).* (?=\S){_WIDE} "},
    "chmod": {"open_permissions": r".* (?:0?777|[ao]\+r?wx?) "},
    "dd": {"overwrite_disk": r".* of=/dev/(?!null|std|zero)"},
    "terraform": {"destroy_infrastructure": r"(?! plan).* -?destroy "},
    "pulumi": {"destroy_infrastructure": r" destroy "},
    "kubectl": {"destroy_infrastructure": r".* delete (?:ns|namespace|.*--all) "},
    **dict.fromkeys(("psql", "mysql", "sqlite3", "duckdb"), _SQL),
}
# Quoted text, such as a commit's message, is no option. SQL is always quoted.
_TAKE_TEXT = frozenset(("psql", "mysql", "sqlite3", "duckdb"))
# Most calls of git begin with one of these, and need no further look.
_HARMLESS = frozenset(("status", "diff", "log", "show", "add"))
_DOWNLOADERS = frozenset(("curl", "wget", "iwr", "irm", "invoke-webrequest", "invoke-restmethod"))
_INTERPRETERS = SHELLS | {"python", "node", "ruby", "perl", "source", "eval", "iex"}

_FILES = {
    "env_file": r"\.env(?:\.(?!example|sample|template|dist|defaults|schema)[\w-]+)*|\.envrc",
    "ssh_key": r"id_(?:rsa|dsa|ecdsa|ed25519)\w*|\.ssh/(?!config$|known_hosts)[\w-]+",
    "private_key": r"[^/]*\.(?:p12|pfx|jks|keystore)|[^/]*(?:key|private)[\w-]*\.pem"
    r"|(?:server|client|tls|private|master)\.key",
    "credentials": r"\.aws/credentials|\.kube/config|\.docker/config\.json|\.netrc|\.pypirc"
    r"|\.pgpass|\.git-credentials|gh/hosts\.yml|\.codex/auth\.json|[\w.-]*credentials\.json"
    r"|etc/shadow|secrets?\.(?:ya?ml|json|toml)",
}
_sensitive = re.compile(
    "(?:^|/)(?:" + "|".join(f"(?P<{kind}>{rule})" for kind, rule in _FILES.items()) + ")$"
).search
# Nearly every path can be cleared by how it ends.
_ORDINARY = (".py", ".ts", ".tsx", ".js", ".go", ".rs", ".md", ".html", ".java", ".ex", "/")
# Programs that show, copy or change the files that they are given. Matchers take a pattern first.
_OPENERS = frozenset(
    ("cat", "bat", "head", "tail", "less", "more", "nl", "source", "cp", "scp", "base64", "tee")
)
_MATCHERS = frozenset(("grep", "rg", "sed", "awk", "jq", "yq"))
_compiled = cache(re.compile)


def sensitive_kind(path: str) -> str | None:
    if path.endswith(_ORDINARY):
        return None
    match = _sensitive(path[-200:].replace("\\", "/"))
    return match and match.lastgroup


def opened_by(command: Command) -> list[str]:
    """The paths that a command reads or writes, as far as its line shows."""
    if command.program in _OPENERS or command.program in _MATCHERS:
        given = [a for a in command.arguments if not (a[:1] in "-!" or a.isdigit())]
        return given[command.program in _MATCHERS :] + command.files
    return command.files


def _runs_download(first: Command, second: Command) -> bool:
    if second.after == "|" and first.program in _DOWNLOADERS:
        # Given a script or a module of its own, an interpreter takes the download as data.
        scripted = second.arguments[:1] not in ([], ["-"], ["-s"], ["--"])
        return second.program in _INTERPRETERS and not (scripted or DOCUMENT in second.files)
    substituted = second.after in ("$(", "<(") and second.program in _DOWNLOADERS
    return substituted and first.program in _INTERPRETERS and not first.arguments


def risks_in(commands: Sequence[Command]) -> Iterator[str]:
    for at, command in enumerate(commands):
        if (rules := _ARGUMENTS.get(command.program)) and _HARMLESS.isdisjoint(
            command.arguments[:1]
        ):
            text = command.program in _TAKE_TEXT
            line = f" {' '.join([a for a in command.arguments if text or ' ' not in a])[:1000]} "
            yield from (kind for kind, rule in rules.items() if _compiled(rule).match(line))
        if at and _runs_download(commands[at - 1], command):
            yield "download_to_shell"

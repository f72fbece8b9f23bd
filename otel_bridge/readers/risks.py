"""The commands and files that deserve a second look, each by its kind and never by its text."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise

from otel_bridge.readers.shell import SHELLS, Command

# By program, the kinds of risk and what its arguments look like then. Each is between spaces.
_WIDE = (
    r"(?:/|~/?|\$\{?HOME\}?/?|\.\./?|\./?|/(?:etc|usr|var|home|Users)(?:/[^/ ]+)?/?|\.git/?|)\*?"
)
_GIT = r"(?: -[Cc] \S+| --\S+)*"
# What is in single quotes is data.
_SQL = {"drop_data": r"(?i)(?:[^']|'[^']*')*?\b(?:drop (?:table|database|schema)|truncate table)\b"}
_ARGUMENTS = {
    "git": {
        "force_push": rf"{_GIT} push(?!.* --dry-run )"
        r".* (?:-[a-z]*f[a-z]*|--force\S*|--mirror|\+\S+) ",
        "discard_changes": rf"{_GIT} (?:reset.* --hard |clean(?!.* (?:-[a-z]*n|--dry)).* -[a-z-]*f"
        r"|(?:checkout|restore)(?: HEAD)?(?: --)? \. )",
        "skip_hooks": rf"{_GIT} (?:commit.* -a?nm? |(?:commit|push).* --no-verify )",
    },
    "rm": {"wide_delete": rf"(?=.* (?:-[a-zA-Z]*[rR]|--recursive)).* (?=\S){_WIDE} "},
    "chmod": {"open_permissions": r".* (?:0?777|[ao]\+r?wx?) "},
    "dd": {"overwrite_disk": r".* of=/dev/(?!null|std|zero)"},
    "terraform": {"destroy_infrastructure": r"(?! plan).* -?destroy "},
    "pulumi": {"destroy_infrastructure": r" destroy "},
    "kubectl": {"destroy_infrastructure": r"(?!.* --dry-run).* delete (?:ns|namespace|.*--all) "},
    **dict.fromkeys(("psql", "mysql", "sqlite3", "duckdb"), _SQL),
}
# Most calls of git begin with one of these, and need no further look.
_HARMLESS = frozenset(("status", "diff", "log", "show", "add"))
_DOWNLOADERS = frozenset(("curl", "wget", "iwr", "irm", "invoke-webrequest", "invoke-restmethod"))
_INTERPRETERS = SHELLS | {"python", "node", "ruby", "perl", "source", "eval", "iex"}

_FILES = {
    "env_file": r"\.env(?:\.(?!example|sample|template|dist|defaults|schema)[\w-]+)*|\.envrc",
    "ssh_key": r"id_(?:rsa|dsa|ecdsa|ed25519)\w*|\.ssh/(?!config$|known_hosts)[\w-]+",
    "private_key": r"[^/]*\.(?:p12|pfx|jks|keystore)|(?:server|client|tls|private|master)\.key"
    r"|(?![^/]*pub)[^/]*(?:key|private)(?:[_-][\w-]*)?\.pem",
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
) | {"get-content"}
_MATCHERS = frozenset(("grep", "rg", "sed", "awk", "jq", "yq"))
_PATTERNS = frozenset(("--exclude", "--exclude-dir", "--glob", "-g", "-e", "-t", "--type"))
_compiled = cache(re.compile)


def sensitive_kind(path: str) -> str | None:
    if path.endswith(_ORDINARY):
        return None
    match = _sensitive(path[-200:].replace("\\", "/"))
    return match and match.lastgroup


def opened_by(command: Command) -> list[str]:
    """The paths that a command reads or writes, as far as its line shows."""
    program = command.program
    if program not in _OPENERS and program not in _MATCHERS:
        return command.files
    skipped = _PATTERNS if program in ("grep", "rg", "sed") else ()
    given = [
        word
        for before, word in pairwise(["", *command.arguments])
        if not (word[:1] in "-!" or word.isdigit() or before in skipped)
    ]
    patterns = program in _MATCHERS and not (skipped and "-e" in command.arguments)
    # A copy of a template, as in cp .env.example .env, holds no secret yet.
    return (given[:-1] if program == "cp" else given[patterns:]) + command.files


def _runs_download(first: Command, second: Command) -> bool:
    if second.after == "|" and first.program in _DOWNLOADERS:
        # Given a script or a module of its own, an interpreter takes the download as data.
        given = second.arguments
        bare = given[:1] in ([], ["-"], ["-s"], ["--"])
        bare |= second.program in SHELLS and all(word[:1] == "-" for word in given)
        return second.program in _INTERPRETERS and bare and not second.document
    if second.after in ("$(", "<(") and second.program in _DOWNLOADERS:
        bare = all(word.startswith(("-", "$(")) for word in first.arguments)
        return first.program in _INTERPRETERS and bare
    return False


def _empties_a_subfolder(first: Command | None, second: Command) -> bool:
    into = first is not None and first.program == "cd" and "".join(first.arguments)[:1].isalpha()
    return into and second.program == "rm" and second.arguments[1:] in (["*"], ["./*"])


def risk_in(commands: Sequence[Command]) -> str | None:
    before = None
    for command in commands:
        program, given = command.program, command.arguments
        rules = None if "--help" in given else _ARGUMENTS.get(program)
        if rules and _HARMLESS.isdisjoint(given[:1]) and not _empties_a_subfolder(before, command):
            # Quoted text, such as a commit's message, is no option. SQL is always quoted.
            words = (
                [*given, command.document] if rules is _SQL else [a for a in given if " " not in a]
            )
            line = f" {' '.join(words)[:1000]} "
            for kind, rule in rules.items():
                if _compiled(rule).match(line):
                    return kind
        if before and _runs_download(before, command):
            return "download_to_shell"
        before = before if program == "tee" else command
    return None

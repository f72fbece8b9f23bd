"""The commands and files that deserve a second look, each by its kind and never by its text."""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cache

from otel_bridge.readers.shell import SHELLS, Command, commands_in

# By program, the kinds of risk and what its arguments look like then. Each is between spaces.
_WIDE = (
    r"(?:/|~/?|\$\{?HOME\}?/?|(?:\.\./?)+|\./?|/(?:etc|usr|var|home|Users)(?:/[^/ ]+)?/?|\.git/?|)"
    r"\*?"
)
_GIT = r"(?: (?:-[Cc]|--git-dir|--work-tree) \S+| --\S+)*+"
# What is in single quotes is data.
_SQL = {
    "drop_data": r"(?i)(?:[^']|'[^']*')*?(?<!-- )"
    r"\b(?:drop\s+(?:table|database|schema)\b|truncate\s+[\w\"])"
}
_DESTROYS = {"destroy_infrastructure": r"(?: -\S+)* (?:destroy|apply.* -destroy) "}
_ARGUMENTS = {
    "git": {
        "force_push": rf"{_GIT} push(?!.* (?:--dry-run|-[a-z]*n[a-z]*) )"
        r".* (?:-[a-z]*f[a-z]*|--force(?:-with-lease\S*)?|--mirror|\+\S+) ",
        "discard_changes": rf"{_GIT} (?:reset.* --hard |clean(?!.* (?:-[a-z]*n|--dry)).* -[a-z-]*f"
        r"|(?:checkout|restore)(?: HEAD|(?: --staged)? --worktree)?(?: --)? \. "
        r"|(?:checkout|switch).* (?:-f|--force) )",
        "skip_hooks": rf"{_GIT} (?:commit.*(?<! -m) -[aqs]*n[aqsm]* "
        r"|(?:commit|push).*(?<! -m) --no-verify )| -c core\.hooksPath=/dev/null (?:commit|push) ",
    },
    "rm": {"wide_delete": rf"(?=.* (?:-[a-zA-Z]*[rR]|--recursive)).* (?=\S){_WIDE} "},
    "chmod": {"open_permissions": r"(?: -\S+)* (?:0?777|(?:a|[ug]*o)\+r?wx?) "},
    "dd": {"overwrite_disk": r".* of=/dev/(?!null|std|zero|shm/|fd/|tty)"},
    **{f"mkfs{kind}": {"overwrite_disk": r".* /dev/"} for kind in ("", ".ext4", ".xfs", ".vfat")},
    **dict.fromkeys(("terraform", "tofu", "pulumi"), _DESTROYS),
    "kubectl": {
        "destroy_infrastructure": r"(?!.* (?:--dry-run|can-i)).* delete (?:ns|namespaces?|.*--all) "
    },
    **dict.fromkeys(("psql", "mysql", "sqlite3", "duckdb"), _SQL),
}
# Most calls of git begin with one of these, and need no further look.
_HARMLESS = frozenset(("status", "diff", "log", "show", "add"))
_DOWNLOADERS = frozenset(("curl", "wget", "iwr", "irm", "invoke-webrequest", "invoke-restmethod"))
_INTERPRETERS = SHELLS | {"python", "node", "ruby", "perl", "source", "eval", "iex"}

_FILES = {
    "env_file": r"\.env(?:\.(?!example|sample|te?m?pl|dist|defaults|schema)[\w-]+)*|\.envrc"
    r"|(?:prod|production|staging|secrets?)\.env",
    "ssh_key": r"id_(?:rsa|dsa|ecdsa|ed25519)\w*"
    r"|\.ssh/(?!config$|known_hosts|authorized_keys)[\w-]+",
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
    """cat bat head tail less more nl source cp mv scp rsync base64 tee cut sort diff xxd strings
    vi vim nano get-content""".split()  # noqa: SIM905
)
_GREP = "-A -B -C -m --color --include --exclude --exclude-dir"
_JQ = "-o -p --indent"
# By program, the options whose value is the next word.
_VALUES = {
    program: frozenset(options.split())
    for program, options in {
        **dict.fromkeys(("grep", "egrep", "fgrep"), _GREP),
        "rg": f"{_GREP} -g --glob --iglob -t --type -T --type-not -r --replace -M",
        "sed": "",
        "awk": "-F -v",
        "jq": _JQ,
        "yq": _JQ,
        "scp": "-i -o",
        "rsync": "-e --exclude",
    }.items()
}
# Subcommands, and the empty ending that sed -i takes on macOS.
_NO_FILES = {"yq": ("e", "eval", "ea", "eval-all"), "sed": ("",)}
_MATCHERS = _VALUES.keys() - _OPENERS
_gives_pattern = re.compile(
    r"-[a-zA-Z]*[ef]|--(?:regexp|expression|file|from-file)(=.*)?"
).fullmatch
_uploads = re.compile(r" (?:-T |--upload-file |(?:-[dF]|--data\S*|--form) (?:\w+=)?@)(\S+)").findall
_compiled = cache(re.compile)


def sensitive_kind(path: str) -> str | None:
    if path.endswith(_ORDINARY):
        return None
    match = _sensitive(path[-200:].replace("\\", "/"))
    return match and match.lastgroup


def opened_by(command: Command) -> list[str]:
    """The paths that a command reads or writes, as far as its line shows."""
    program, words = command.program, iter(command.arguments)
    if program == "curl":
        return _uploads(f" {' '.join(words)}") + command.files
    if program not in _OPENERS and program not in _MATCHERS:
        return command.files
    given, needs_pattern, is_query = list[str](), program in _MATCHERS, program in ("jq", "yq")
    for word in words:
        if word == "--":
            given += words
        elif word in _VALUES.get(program, ()):
            next(words, None)
        elif is_query and word in ("--arg", "--argjson"):
            next(words, None)
            next(words, None)
        elif is_query and word in ("--args", "--jsonargs"):
            break
        elif program in _MATCHERS and not is_query and (option := _gives_pattern(word)):
            needs_pattern = False
            if not option[1]:
                next(words, None)
        elif word[:1] != "-" and word not in _NO_FILES.get(program, ()):
            given.append(word)
    # A copy of a template, as in cp .env.example .env, holds no secret yet.
    copies = program in ("cp", "mv") and "-t" not in command.arguments
    return (given[:-1] if copies else given[needs_pattern:]) + command.files


def _runs_download(first: Command, second: Command) -> bool:
    if second.after == "|" and first.program in _DOWNLOADERS:
        # Given a script or a module of its own, an interpreter takes the download as data.
        given = second.arguments
        bare = given[:1] in ([], ["-"], ["-s"], ["--"])
        bare |= second.program in SHELLS and all(word[:1] == "-" and word != "-n" for word in given)
        return second.program in _INTERPRETERS and bare and not second.document
    if second.after in ("$(", "<(", "(") and second.program in _DOWNLOADERS:
        bare = all(word.startswith(("-", "$(")) for word in first.arguments)
        return first.program in _INTERPRETERS and bare
    return False


def _empties_a_subfolder(first: Command | None, second: Command) -> bool:
    into = "".join(first.arguments) if first and first.program == "cd" else ""
    below = into[:1].isalpha() or into.startswith("/tmp/")
    return below and second.program == "rm" and second.arguments[1:] in (["*"], ["./*"])


def _with_inner(commands: Sequence[Command]) -> Iterator[Command]:
    """Also what they have run on another machine, in a container or by eval."""
    for command in commands:
        yield command
        program, given = command.program, command.arguments
        if program in ("ssh", "eval") and given and " " in given[-1]:
            yield from commands_in(given[-1])
        elif program in ("docker", "podman", "kubectl") and "exec" in given[:4]:
            known = (at for at, word in enumerate(given) if word in _ARGUMENTS or word in SHELLS)
            yield from commands_in(shlex.join(given[next(known, len(given)) :]))


def risk_in(commands: Sequence[Command]) -> str | None:
    before = None
    for command in _with_inner(commands):
        program, given = command.program, command.arguments
        rules = None if "--help" in given else _ARGUMENTS.get(program)
        if rules and _HARMLESS.isdisjoint(given[:1]) and not _empties_a_subfolder(before, command):
            # Quoted text, such as a commit's message, is no option. SQL is always quoted.
            words = ["text" if " " in word else word for word in given]
            if rules is _SQL:
                piped = before and command.after == "|" and before.program in ("echo", "printf")
                words = [*given, command.document, *(before.arguments if before and piped else ())]
            line = f" {' '.join(words)[:1000]} "
            for kind, rule in rules.items():
                if _compiled(rule).match(line):
                    return kind
        if before and _runs_download(before, command):
            return "download_to_shell"
        before = before if program in ("tee", "gunzip") else command
    return None

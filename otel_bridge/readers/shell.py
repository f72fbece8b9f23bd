"""Splits a command line into the commands that it runs. What is only quoted is not among them.

`shlex` knows neither here-documents nor substitutions, and is too slow for every call of a log.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_QUOTED = r"""'[^']*+'?|"(?:[^"\\]++|\\.)*+"?|\\."""
# A command's text and the operator after it. An & beside a < or > is part of a redirection.
_segments = re.compile(
    rf"""(?s)((?:[^'"\\;&|<()`$#\n]++|{_QUOTED}|[$<](?!\()|(?<=[<>])&|&>|(?<=[^\s;&|(])#)*+)"""
    r"(?:#[^\n]*+)?(&&|\|\||[$<]\(|.|\Z)"
).findall
_is_plain = re.compile(r"""[^'"\\<>]*+""").fullmatch
_tokens = re.compile(rf"""(?s)\\\n|(\d?>>?&?|&>>?|<+&?)|((?:[^\s'"\\<>]++|{_QUOTED})++)""").findall
# What follows << as a shift in some code is mostly a number or a name in lower case.
_documents = re.compile(
    r"""(?<!<)<<-? ?(?:\\?["']|\\|(?=[A-Z_]|eof|end))([A-Za-z_]\w*+)["']?([^\n]*+)"""
    r"""((?:\n[^\n]*+)*?)(?:\n[ \t]*+\1(?=[ \t]*+(?:[\r\n)"']|\Z))|\Z)"""
).sub
# Arithmetic, an array and a test hold brackets and operators, but no commands.
_inert = re.compile(r"\$?\(\([^()\n]*+\)\)|(?<=\w=)\([^()]*+\)|\[\[ [^\n\[\]]*+\]\]").sub
_substitutions = re.compile(rf"""(?s)"\$\(([^"]*+)(?<=\))"|{_QUOTED}""").findall
_assignment = re.compile(r"(?s)([A-Za-z_]\w*)=(.*)").match
_without_ending = re.compile(r"\.(?:exe|cmd|bat)$|(?<=^python)[\d.]+$|(?<=^pip)[\d.]+$").sub
_QUOTES = str.maketrans("", "", "'\"")
_KEYWORDS = frozenset(("if", "then", "else", "elif", "while", "until", "do", "!", "{"))
_NO_COMMANDS = frozenset(
    ("for", "foreach", "case", "done", "fi", "esac", "}", "[", "[[", ":", "function")
)
_ALIASES = {"gradlew": "gradle", "mvnw": "mvn", ".": "source", "py": "python", "gmake": "make"}
_ALIASES |= {"gc": "get-content", "gci": "get-childitem", "sls": "select-string"}
# Programs that run the command which follows them and their own options.
_WRAPPERS = frozenset(
    (
        *("sudo", "doas", "env", "time", "timeout", "gtimeout", "nohup", "nice", "exec", "command"),
        *("xargs", "watch", "stdbuf", "caffeinate", "npx", "bunx", "pnpx", "uvx", "cross-env"),
        *("rtk", "rtk proxy", "corepack", "xvfb-run"),
        *(f"{name} run" for name in ("uv", "poetry", "pipenv", "pdm", "hatch", "pipx", "conda")),
        *(f"{name} exec" for name in ("npm", "pnpm", "yarn", "bundle", "mise", "asdf")),
        *("pnpm dlx", "yarn dlx", "bun x", "python -m"),
    )
)
_MAY_WRAP = frozenset(wrapper.partition(" ")[0] for wrapper in _WRAPPERS)
_WRAPPERS_VALUES = frozenset(
    (
        *("-u", "-n", "-s", "-k", "-p", "-I", "-P", "--with", "--python", "--project", "--from"),
        *("--directory", "--extra", "--group", "--package", "--env-file", "--name", "--filter"),
    )
)
_PYTHONS_FLAGS = ("-u", "-B", "-I", "-O")
SHELLS = frozenset(("sh", "bash", "zsh", "dash", "pwsh", "powershell", "cmd"))
# In a line whose here-documents were taken out, each is a file of this name and its number.
_DOCUMENT = "\0"
_gives_line = re.compile(r"(?i)-[a-z]{0,3}c|-command|/c").fullmatch
# More than this is a file's text, and what runs it comes first.
LONGEST = 20_000
_DEEPEST = 3


class Command(NamedTuple):
    # In lower case, without its folder or version.
    program: str
    arguments: list[str]
    # What stands before it: | after a pipe, $( or <( in a substitution, and so on.
    after: str
    # The files that its input or output is redirected to.
    files: list[str]
    # The here-document that it is given.
    document: str


@lru_cache(maxsize=512)
def _program(word: str) -> str:
    name = word.rpartition("/")[2].partition("@")[0].lower()
    if not name.isalpha():
        name = _without_ending("", name.rpartition("\\")[2])
    return _ALIASES.get(name, name)


def _is_value(word: str, rest: list[str]) -> bool:
    """In PowerShell a variable, a number or a string can stand where a command does."""
    if word[:1] == "$":
        return not rest or rest[0] in (
            "}",
            "+=",
            "-eq",
            "-ne",
            "-lt",
            "-le",
            "-gt",
            "-ge",
            "-match",
        )
    return word.isdigit() or (" " in word and "/" not in word and "\\" not in word)


def _unwrapped(words: list[str], variables: dict[str, str]) -> tuple[str, list[str]]:
    """The program and arguments behind any assignments, keywords and wrappers."""
    at, program, arguments, expanded = 0, "", words, False
    while at < len(words):
        word = words[at]
        at += 1
        if "=" in word and (assigned := _assignment(word)):
            variables[assigned[1]] = assigned[2]
        elif word in _NO_COMMANDS:
            break
        elif word[:1] == "$" and words[at : at + 1] == ["="]:
            at += 1  # An assignment in PowerShell.
        elif word[:1] == "$" and not expanded and (value := variables.get(word.strip("${}"))):
            words[at:at], expanded = value.split(), True
        elif not program and _is_value(word, words[at:]):
            break
        elif program and (word[:1] == "-" or word[:1].isdigit()):
            if program == "command":
                return "which", words[at:]
            at += word in _WRAPPERS_VALUES
        elif word not in _KEYWORDS:
            program, arguments = _program(word), words[at:]
            if program not in _MAY_WRAP:
                break
            first = "".join(arguments[:1])
            skipped = (
                first in _PYTHONS_FLAGS if program == "python" else 2 * (first in _WRAPPERS_VALUES)
            )
            if f"{program} {''.join(arguments[skipped : skipped + 1])}" in _WRAPPERS:
                at += skipped + 1
            elif program not in _WRAPPERS:
                break
    return program, arguments


def _words_and_files(text: str) -> tuple[list[str], list[str]]:
    if _is_plain(text):
        return text.split(), []
    words: list[str] = []
    files: list[str] = []
    before = ""
    for redirection, word in _tokens(text):
        if word:
            if (first := word[0]) in "'\"":
                word = word[1:].removesuffix(first)
            elif '"' in word or "'" in word:
                word = word.translate(_QUOTES)
            (files if before else words).append(word)
        before = redirection
    return words, files


def commands_in(line: str, depth: int = 0, after: str = "") -> Iterator[Command]:
    documents: dict[str, str] = {}

    def take_out(match: re.Match[str]) -> str:
        documents[name := f"{_DOCUMENT}{len(documents)}"] = match[3]
        return f"< {name} {match[2]}"

    if "<<" in line:
        line = _documents(take_out, line)
    if "((" in line or "=(" in line or "[[ " in line:
        line = _inert(":", line[:LONGEST])
    variables: dict[str, str] = {}
    # For each open bracket, whether it is among some command's arguments.
    inside: list[bool] = []
    goes_on = False
    for text, operator in _segments(line[:LONGEST]):
        words, files = _words_and_files(text.replace(" 2>&1", "")) if text else ([], [])
        program, arguments = ("", []) if goes_on else _unwrapped(words, variables)
        if program:
            inner = document = ""
            if documents:
                document = "".join([documents.get(file, "") for file in files])
            if program in SHELLS and depth < _DEEPEST:
                given = (at for at, argument in enumerate(arguments, 1) if _gives_line(argument))
                inner = " ".join(arguments[next(given, len(arguments)) :])
                if not inner and all(argument[:1] == "-" for argument in arguments):
                    inner = document
            if inner and not inner.startswith("$("):
                yield from commands_in(inner, depth + 1)
                text = ""
            else:
                yield Command(program, arguments, after, files, document)
        if '"$(' in text and depth < _DEEPEST:
            for inner in filter(None, _substitutions(text)):
                yield from commands_in(inner, depth + 1, "$(")
        if operator[-1:] == "(":
            inside.append(bool(program) or goes_on)
        goes_on = operator == ")" and bool(inside) and inside.pop()
        if words or operator != "\n":
            after = operator

"""What a tool call's text tells, taken while it is at hand and kept at every content level.

Each value comes from a fixed list, or from the config, so none of them holds the user's words. The
paths that a call names are returned, and only their hashes are kept.
"""

import re
import shlex
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from otel_bridge.model import Attributes, Node, actions
from otel_bridge.model.actions import COMMAND, FILE_TYPE, OTHER
from otel_bridge.model.commands import RANKS, UNKNOWN_RANK
from otel_bridge.privacy.exclusion import is_anchored, seen_from, worked_in
from otel_bridge.privacy.secrets import kinds_in
from otel_bridge.readers import risks
from otel_bridge.readers.shell import LONGEST, Command, commands_in

_FILE_TYPES = frozenset(
    """py pyi ipynb js jsx mjs cjs ts tsx vue svelte astro go rs java kt kts scala clj swift m c h
    cc cpp hpp cs fs rb php pl lua r jl dart ex exs heex erl hs ml zig sol sh bash zsh ps1 bat sql
    graphql proto html css scss md mdx rst txt tex json jsonl yaml yml toml ini cfg conf xml csv tsv
    lock mod gradle tf nix env log diff patch png jpg jpeg gif svg webp pdf dockerfile makefile
    gitignore""".split()  # noqa: SIM905
)
_PATH_KEYS = (
    *("file_path", "path", "filePath", "absolute_path", "notebook_path", "target_file"),
    *("TargetFile", "AbsolutePath", "Path", "input", "patchText", "files", "paths", "file_paths"),
    *("batchFiles", "batchDiffs", "dir_path", "DirectoryPath", "SearchPath", "SearchDirectory"),
)
_decode_paths = msgspec.json.Decoder(
    msgspec.defstruct("Paths", [(key, Any, None) for key in _PATH_KEYS]) | str
).decode
_patched = re.compile(r"\n\*\*\* (?:Add|Update|Delete) File: ([^\n]+)").findall
# Options before a subcommand whose value is a word of its own.
_TAKE_VALUES = frozenset(
    ("-C", "-c", "-R", "-n", "-f", "-w", "-F", "--repo", "--prefix", "--filter", "--cwd", "--dir")
) | {"--workspace", "--git-dir"}
_MOVERS = frozenset(("cd", "pushd", "chdir", "set-location", "push-location"))
_MOVING_OPTIONS = frozenset(("-C", "--cwd", "--dir", "--directory", "--prefix", "--project"))
# In JSON, or in a script that calls the shell.
_folders = re.compile(
    r"""[{,]\s*+["']?(?:workdir|[cC]wd|directory|dir_path|working_?[dD]irectory)["']?\s*+:\s*+"""
    r"""(["'`])([^\n]{1,4096}?)\1"""
).findall
# A whole path anywhere in a line: as the program, as a variable's value, or inside a script.
_spelled_out = re.compile(
    r"""[/~$](?<![^\s"'`=(;&|].)(?:(?<=/)\w+|(?<=~)|(?<=\$)\{?HOME\}?)/[^\s"'`;&|<>(),:]++"""
).findall
# Each path of a script is tried from each of its working folders, up to this many.
_MOST_FOLDERS = 8
_LONGEST_NAME = 3
_LONGEST_LINE = 200_000


def _named(command: Command, extra: Collection[str]) -> str:
    """The longest known start of a command. A script such as test:unit counts as test."""
    name = start = command.program
    if name == "sed" and any(word.startswith(("-i", "--in-place")) for word in command.arguments):
        return "sed -i"
    if name == "cat" and command.document and len(command.files) > 1:
        return "cat >"
    words, skip = 1, False
    for argument in command.arguments[:8] if name in _HAVE_SUBCOMMANDS or extra else ():
        if not skip and argument[:1] not in "-+":
            start = f"{start} {argument.partition(':')[0]}"
            name = start if start in RANKS or start in extra else name
            if (words := words + 1) == _LONGEST_NAME:
                break
        skip = argument in _TAKE_VALUES
    return name if name in RANKS or name in extra else OTHER


_HAVE_SUBCOMMANDS = frozenset(name.partition(" ")[0] for name in RANKS if " " in name)


def _note_sensitive(attributes: Attributes, paths: list[str]) -> None:
    if kind := next(filter(None, map(risks.sensitive_kind, paths)), None):
        attributes["agentic.tool.sensitive_file"] = kind


def _places(commands: list[Command]) -> Iterator[str]:
    """The folders that a line changes to, and the paths that its commands are given."""
    here = back = ""
    for command in commands:
        if command.program == "popd" or (command.program, command.arguments) == ("cd", ["-"]):
            here, back = back, here
        elif command.program in _MOVERS:
            words = [word for word in command.arguments if word[:1] != "-"]
            here, back = seen_from(here, words[-1] if words else "~"), here
            yield worked_in(here)
            continue
        before = ""
        for word in (*command.arguments, *command.files, *_patched(command.document)):
            if word[:1] == "-":
                before, _, word = word.partition("=")
            if word and "\n" not in word:
                if before in _MOVING_OPTIONS:
                    yield worked_in(seen_from(here, word))
                elif is_anchored(word):
                    yield seen_from(here, word)
                elif " " not in word and ":" not in word and (folder := _above(word)):
                    # Any other word could be a password, of which not even a hash is kept.
                    yield seen_from(here, folder)
                before = ""


def _above(path: str) -> str:
    path = path.replace("\\", "/")
    return path if path.startswith("..") else path.rpartition("/")[0]


def in_its_folders(paths: list[str], arguments: str) -> list[str]:
    """A command's paths, with the working folders that its call names."""
    folders = sorted({folder.replace("\\\\", "/") for _, folder in _folders(arguments)})
    seen = (seen_from(one, path) for one in folders[:_MOST_FOLDERS] or [""] for path in paths)
    return [*map(worked_in, folders), *seen]


@lru_cache(maxsize=128)
def _of_line(line: str, extra: tuple[str, ...]) -> tuple[Attributes, list[str]]:
    """Agents run the same lines again and again. Do not change the result."""
    commands = list(commands_in(line))
    best, top, paths = OTHER, -1.0, list[str]()
    for command in commands:
        name = _named(command, extra)
        rank = RANKS.get(name, UNKNOWN_RANK - 0.5 * (name == OTHER))
        # What a pipe leads to mostly just trims or formats the output.
        if rank > top and (command.after != "|" or top < 1 or rank > UNKNOWN_RANK):
            best, top = name, rank
        paths += _patched(command.document) if name == "apply_patch" else risks.opened_by(command)
    noted: Attributes = {COMMAND: best}
    if risk := risks.risk_in(commands):
        noted["agentic.tool.risky_command"] = risk
    if paths:
        _note_sensitive(noted, paths)
    return noted, [*{*_places(commands), *_spelled_out(line[:LONGEST])}]


def note_command(attributes: Attributes, line: str, extra: Collection[str] = ()) -> list[str]:
    """`extra` are the config's own commands."""
    if line.startswith(("*** Begin Patch", "apply_patch *** ")):
        # Codex takes a patch in place of a command.
        attributes[COMMAND] = "apply_patch"
        return note_files(attributes, line)
    noted, paths = _of_line(line[:_LONGEST_LINE], tuple(extra))
    attributes |= noted
    return paths


def _paths(arguments: object) -> list[str]:
    if isinstance(arguments, msgspec.Raw) or (isinstance(arguments, str) and arguments[:1] == "{"):
        try:
            arguments = _decode_paths(arguments)
        except (ValueError, RecursionError):
            return []
    if isinstance(arguments, msgspec.Struct):
        given = msgspec.structs.astuple(arguments)
    else:
        given = (
            tuple(map(arguments.get, _PATH_KEYS)) if isinstance(arguments, dict) else (arguments,)
        )
    for text in given:
        if text and isinstance(text, str):
            return _patched(text) if "\n" in text else [text]
        if isinstance(text, list):
            named = (one.items() if isinstance(one, dict) else [("path", one)] for one in text)
            files = (file for one in named for key, file in one if key.lower() == "path")
            return [file for file in files if isinstance(file, str)]
    return []


def note_files(attributes: Attributes, arguments: object) -> list[str]:
    """For a call that reads or edits. A patch of several files has the type of its first."""
    if paths := _paths(arguments):
        ending = paths[0].rpartition("/")[2].rpartition("\\")[2].rpartition(".")[2].lower()
        attributes[FILE_TYPE] = ending if ending in _FILE_TYPES else OTHER
        _note_sensitive(attributes, paths)
    return paths


def note_secrets(attributes: Attributes, text: str) -> None:
    if kinds := kinds_in(text):
        attributes["agentic.secret.kinds"] = kinds


def note_call(
    attributes: Attributes, tool: str, arguments: object, line: str | None, extra: Collection[str]
) -> list[str]:
    if line:
        paths = note_command(attributes, line, extra)
        if tool == "write_stdin":
            # It only follows a command that an earlier call ran.
            attributes.pop("agentic.tool.risky_command", None)
        return paths
    if actions.of_tool(tool) in ("read", "edit"):
        return note_files(attributes, arguments)
    return _paths(arguments)


def note_stored_calls(root: Node) -> None:
    """An earlier release noted nothing, but with --content full it kept the calls' input."""
    for node in root.walk():
        about = node.attributes
        given = about.get("gen_ai.tool.call.arguments")
        if isinstance(given, str) and COMMAND not in about and FILE_TYPE not in about:
            line = _stored_line(given) if actions.of_tool(node.name) == "command" else None
            note_call(about, node.name, given, line, ())


def _stored_line(arguments: str) -> str | None:
    if arguments[:1] not in "{[":
        return arguments
    try:
        given = msgspec.json.decode(arguments)
    except (ValueError, RecursionError):
        return None
    words = given.get("command") or given.get("cmd") if isinstance(given, dict) else given
    return shlex.join(map(str, words)) if isinstance(words, list) else words and str(words)

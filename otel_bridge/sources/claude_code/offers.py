"""The skills and MCP servers that Claude Code puts into a session's context, and their size."""

import re
from collections import Counter
from collections.abc import Iterator

from otel_bridge.model import Attributes
from otel_bridge.readers.decoding import part
from otel_bridge.sources.claude_format.records import Detail

# The attribute for each type of attachment.
OFFERS = {
    "skill_listing": "agentic.skills.offered",
    "deferred_tools_delta": "agentic.mcp.offered",
    "mcp_instructions_delta": "agentic.mcp.offered",
}
_CHARS_PER_TOKEN, _MOST = 4, 100
# These come with Claude Code, so nobody chose to load them.
_BUILT_IN = frozenset(
    (
        *("update-config", "keybindings-help", "simplify", "fewer-permission-prompts", "loop"),
        *("schedule", "claude-api", "init", "review", "security-review", "verify", "code-review"),
    )
)
_SKILL = r"(?m)^- ([\w.-]+(?::[\w.-]+)*)(?::[^\n]*(?:\n(?!- )[^\n]*)*|$)"


def _sizes(detail: Detail) -> Iterator[tuple[str, int]]:
    names = part(detail.added_names, list[str]) or []
    if detail.type == "skill_listing":
        entries = re.finditer(_SKILL, part(detail.content, str) or "")
        yield from ((entry[1], len(entry[0])) for entry in entries if entry[1] not in _BUILT_IN)
    elif detail.type == "deferred_tools_delta":
        yield from ((name.split("__")[1], len(name)) for name in names if name.startswith("mcp__"))
    else:
        for name, block in zip(names, part(detail.added_blocks, list[str]) or [], strict=False):
            # This is how the names of its tools spell it.
            yield re.sub(r"[^\w-]", "_", name), len(block)


def note_offer(attributes: Attributes, detail: Detail) -> None:
    """Of what is told twice, such as a server's tools and its instructions, the larger stands."""
    key, chars = OFFERS[detail.type], Counter[str]()
    for name, size in _sizes(detail):
        chars[name] += size
    tokens = Counter({name: size // _CHARS_PER_TOKEN + 1 for name, size in chars.items()})
    earlier = attributes.get(key)
    for entry in earlier if isinstance(earlier, list) else ():
        count, _, name = entry.partition(" ")
        tokens[name] = max(tokens[name], int(count))
    if tokens:
        attributes[key] = [f"{size} {name}" for name, size in tokens.most_common(_MOST)]

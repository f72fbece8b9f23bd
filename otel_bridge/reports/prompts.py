"""What the person typed, without what their editor or agent put around it."""

import re

# Such tags have a dash or an underscore in their name, which the tags of pasted HTML lack.
_BLOCK = r"(?s)\s*<([a-z]+(?:[-_][a-z]+)+)(?: [^<>\n]*)?>(.*?)(?:</\1>|\Z)\s*"
_REQUEST = r"(?m)^#+ My request for [^\n]*:\n"
_OWN_WORDS = ("query", "request", "prompt", "name", "args", "input")


def _kept(block: re.Match[str]) -> str:
    closed = block[0].rstrip().endswith(f"</{block[1]}>")
    if not closed and block.start():
        return block[0]
    return f" {block[2]} " if block[1].endswith(_OWN_WORDS) else " "


def typed(prompt: str) -> str | None:
    return re.sub(_BLOCK, _kept, re.split(_REQUEST, prompt)[-1]).strip() or None

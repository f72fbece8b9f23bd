"""Masks secrets, which are known by their shape or by the name that they are given."""

import re
from functools import cache
from typing import TYPE_CHECKING

from otel_bridge.privacy.secrets import SHAPES, may_have_shape

if TYPE_CHECKING:
    from logging import LogRecord

MASK = "[REDACTED]"

_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|pwd|credentials?|_key(?:_base)?|_pass|[?&]sig(?:nature)?"
    r"|(?:api|access|secret|private|account|auth|signing|encryption|license)[ -]?key)"
)
# The end of a quoted, subscripted or bold name; a type; then =, :, := or =>.
_ASSIGNED = (
    r"""(?:\\*["']\]?|\*\*)?[ \t]{0,40}(?::[ ]?(?:str|string|bytes)[ ]?(?==))?"""
    r"(?::=|=>|[:=])(?:\*\*)?[ \t]{0,40}"
)
_UNMASKED = r"""(?!\\*["']?\[REDACTED\])"""
# In a query string & ends a value; in a bare password it need not.
_VALUE = (
    r"""(?:"(?:[^"\\\n]|\\.){1,500}"|\\+"[^"\n]{1,500}"|'[^'\n]{1,500}'"""
    r"""|\\*["']?(?:[^\s"'&]|&(?![\w.-]{1,40}=|&))+)"""
)
# Secrets with no shape of their own, known by what stands before them: each keeps one group.
_LABELLED = "(?i)" + "|".join(
    (
        rf"""(authorization{_ASSIGNED}\\*["']?(?:[a-z]{{3,10}} (?=\S))?)[^\s"']+""",
        rf"""(cookie{_ASSIGNED}\\*["']?)[\w.-]{{1,100}}=[^\n"']+""",
        r"(\bbearer\s{1,4})[\w.~+/=|-]{12,}",
        r"(://[^\s/:@]{0,200}:)(?!\d{1,5}/)[^\s@]{1,500}(?:@[^\s/@]{1,100}){0,3}(?=@)",
        r"(://)[^\s/:@]{20,500}(?=@)",
        # Neither a date's format nor a container's user and group holds a password.
        r"((?:\s-u ?|--user[ =])(?![\"']?\+\S?%|\d+:\d{1,5}\s)[^\s:]{1,100}:)\S+",
        rf"(<\w{{0,30}}{_NAME}>)[^<]{{1,500}}(?=</)",
        rf"((?:--[a-z-]{{0,30}}{_NAME}|_secret_access_key|_session_token) {{1,9}}(?![-=: ])"
        rf"|{_NAME}{_ASSIGNED}(?![>=]|\*\*|(?:str|string|bytes) ?=)){_UNMASKED}{_VALUE}",
    )
)
_CODE = (
    r"(?:None|null|nil|undefined|[Tt]rue|[Ff]alse|str|string|String|bytes|int|number|bool|boolean"
    r"|&str|Option<(?:String|&str)>|z\.string\(\)[\w.()]*|\$\(pwd\)|[\"'](?:include|same-origin)[\"']"
    r"|await|new|\$\{?[A-Z_]+\}?|\$\{\{|(?:self|this|os|process\.env|config|settings)(?:\.\w+)+)"
    r"[,;:)}\]]*$|[A-Za-z_][A-Za-z_.]*[(\[](?:[a-z_.+]*[)\],]+[;,]?)?$"
)
# A constant in code has a space before its =, which a variable of the environment has not.
_ANY_KEY = r"(?:_key|_KEY(?= =)|per_token|max_token)\W*(?:str|string|bytes)?\W*$"
_SECRET_KEY = (
    r"(?i)(?:api|access|secret|private|account|auth|signing|encryption|license|master|app|client"
    r"|session|service|admin|deploy|ssh|jwt|hmac|aes|subscription)_key"
)
_FIELD = r"(?:[a-z_]+\.)+(\w+)"
_LAST_WORD = r"([a-z_]+) ?[:=] ?$"
_RANDOM = r"(?<![\w+/=-])(?=[\w+/=-]*\d)[\w+/=-]{12}"
# Most text holds no secret. This search of it in lower case is far quicker than the patterns above,
# and finds something wherever those would.
_SIGN_OF_LABEL = (
    "|".join(
        rf"""{word}(?:\\*["']\]?|\*\*)?[ \t]{{0,40}}[:=>]"""
        for word in (
            *("token", "secret", "passw(?:or)?d", "passphrase", "pwd", "credentials?", "_pass"),
            *("key(?:_base)?", "sig(?:nature)?", "authorization", "cookie"),
        )
    )
    + rf"|--[a-z-]{{0,30}}{_NAME} |_access_key |_session_token |bearer\s|--user|-u(?<=\s-u)"
    + r"|://[^\s@]{1,701}@"
)
_compiled = cache(re.compile)
# Colour codes and other terminal sequences go whole; then whatever control characters are left.
_CONTROL = (
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
)
# Ids are most of what gets masked, and these can be cleared at a glance.
is_plain_id = re.compile(
    r"(?:msg|req|toolu|call)_(?:vrtx_|bdrk_)?[A-Za-z0-9]+|[0-9a-f-]+"
).fullmatch


def _is_ordinary(before: str, value: str) -> bool:
    """Whether what follows a secret's name is code that fetches one, or just some key of a map."""
    if _compiled(_CODE).match(value):
        return True
    # A value that only repeats its name is a variable or a type, as in api_key=api_key.
    name = value.rstrip(",;:)}]")
    in_code = name != value or "_" in name or name == "Token"
    if field := _compiled(_FIELD).fullmatch(name):
        name, in_code = field[1], in_code or before.endswith(" = ")
    if in_code and _compiled(_LAST_WORD).findall(before.lower()) == [name.lower()]:
        return True
    plain_key = _compiled(_ANY_KEY).search(before) and not _compiled(_SECRET_KEY).search(before)
    return bool(plain_key) and not _compiled(_RANDOM).search(value)


def _keep_label(match: re.Match[str]) -> str:
    label = match[match.lastindex or 0]
    value = match[0][len(label) :]
    if match.lastindex != match.re.groups:
        return label + MASK
    before = match.string[max(match.start() - 20, 0) : match.start()] + label
    # The value may run on into another name, as in a_key=1,password=x.
    if _is_ordinary(before, value) and not _compiled(_SIGN_OF_LABEL).search(value.casefold()):
        return match[0]
    quote = value[: len(value) - len(value.lstrip("\\")) + 1]
    closed = quote[-1] in "\"'" and len(value) > len(quote) and value.endswith(quote)
    return f"{label}{quote}{MASK}{quote}" if closed else label + MASK


def mask(text: str) -> str:
    """Replace each known secret with MASK."""
    if may_have_shape(text):
        text = _compiled(SHAPES).sub(MASK, text)
    if _compiled(_SIGN_OF_LABEL).search(text.casefold()):
        text = _compiled(_LABELLED).sub(_keep_label, text)
    return text


def masked_member(name: str, value: str) -> str:
    """The same for the text of a value that stands under a name in JSON."""
    line = f'{name}: "{value[:400].partition(chr(10))[0].replace(chr(34), "")}"'
    return (
        MASK
        if value and _compiled(_SIGN_OF_LABEL).search(f"{name.casefold()}:") and mask(line) != line
        else value
    )


def without_controls(text: str) -> str:
    """Remove what a terminal would act on, which could also hide a secret's shape."""
    return text if text.isprintable() else _compiled(_CONTROL).sub("", text)


def mask_log_record(record: "LogRecord") -> bool:
    """A filter for our logger, as the program's handlers may print anything that it is given."""
    from traceback import format_exception

    record.msg, record.args = mask(record.getMessage()), None
    if record.exc_info:
        record.exc_text = mask("".join(format_exception(*record.exc_info)).rstrip())
        record.exc_info = None
    return True

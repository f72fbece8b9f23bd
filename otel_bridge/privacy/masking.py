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
_TYPE = (
    r"(?:(?:Optional|Final)\[str\]|Final|SecretStr|&(?:'static )?str|bytes"
    r"|str(?:ing)?\??(?: \| (?:None|null|undefined))?)"
)
# The end of a quoted, subscripted or bold name; a type; then =, :, := or =>.
_ASSIGNED = (
    rf"""(?:\\*["']\]?|\*\*)?[ \t]{{0,40}}(?::[ ]?{_TYPE}[ ]?(?==))?"""
    r"(?::=|=>|[:=])(?:\*\*)?[ \t]{0,40}"
)
# What stands before a string's quote, as in b"" and SecretStr("").
_PREFIX = r"""(?:(?:[bfru]|br|rb|[@\[]|(?:Secret\w{0,9}|Some|\[\]byte)?\()(?=\\*["']))?+"""
_UNMASKED = r"""(?!\\*["']?\[REDACTED\])"""
# In a query string & ends a value; in a bare password it need not.
_VALUE = (
    r"""(?:"(?:[^"\\\n]|\\.){1,500}"|\\+"[^"\n]{1,500}"|'[^'\n]{1,500}'|`[^`\n]{1,500}`"""
    r"""|\\*["']?(?:[^\s"'&]|&(?![\w.-]{1,40}=|&))+)"""
)
# Secrets with no shape of their own, known by what stands before them: each keeps one group.
_LABELLED = "(?i)" + "|".join(
    (
        rf"""(authorization{_ASSIGNED}{_PREFIX}\\*["'`]?(?:[a-z]{{3,10}} (?=\S))?)[^\s"']+""",
        rf"""(cookie{_ASSIGNED}\\*["']?)[\w.-]{{1,100}}=[^\n"']+""",
        r"(\bbearer\s{1,4})[\w.~+/=|-]{12,}",
        r"(://[^\s/:@]{0,200}:)(?!\d{1,5}/)[^\s@]{1,500}(?:@[^\s/@]{1,100}){0,3}(?=@)",
        r"(://)[^\s/:@]{20,500}(?=@)",
        # Neither a date's format nor a container's user and group holds a password.
        r"((?:\s-u ?|--user[ =])(?![\"']?\+\S?%|\d+:\d{1,5}\s)[^\s:]{1,100}:)\S+",
        rf"(<\w{{0,30}}{_NAME}>)[^<]{{1,500}}(?=</)",
        rf"((?:--[a-z-]{{0,30}}{_NAME}|_secret_access_key|_session_token) {{1,9}}(?![-=: ])"
        rf"|{_NAME}{_ASSIGNED}(?![>=]|\*\*|{_TYPE} ?=){_PREFIX}){_UNMASKED}{_VALUE}",
    )
)
_CODE = (
    r"(?:None|null|nil|undefined|[Tt]rue|[Ff]alse|str|string|String|bytes|int|number|bool|boolean"
    r"|&str|Option<(?:String|&str)>|z\.string\(\)[\w.()]*|\$\(pwd\)|[\"'](?:include|same-origin)[\"']"
    r"|await|new|\$\{?[A-Z_]+\}?|\$\{\{|(?:self|this|os|process\.env|config|settings)(?:\.\w+)+)"
    r"[,;:)}\]`*]*$|[A-Za-z_][A-Za-z_.]*[(\[](?:[a-z_.+]*[)\],]+[;,]?)?$"
)
# A placeholder or an opening bracket, where no secret has been written down.
_BLANK = (
    r"""(["'`]?)(?:[{(]{1,2}|\(\)|(?:[a-z]+[_-]){0,2}\.\.\.|%[svdqwx]|<[a-z_-]+>|\$[A-Z_]+"""
    r"""|\$?\{[A-Za-z_.]+\})(?:\1|`)[,;)}]*"""
)
# Names are made of words, as a secret that was drawn at random hardly ever is.
_WORD = (
    r"(?:[A-Z]{1,6}(?=[A-Z][a-z]{2}))?(?:[A-Z]?[a-z]{2,14}+(?![a-z])|At|In|Is|Of|On|Or|To|By|Id"
    r"|[A-Z]{2,14}+)(?:\$?[1-9]\d{0,4})?+"
)
_WORDS = rf"(?:_{{0,2}}{_WORD}){{1,7}}+"
_PATH = rf"[&*!]?(?:[a-z]\.)?{_WORDS}(?:\??\.{_WORDS}){{0,5}}+"
_CALL = rf"(?:{_PATH}[(\[<{{]|\()(?:{_PATH}|[a-z]\b|\d{{1,3}}\b|[-+*.,;:()\[\]<>{{}}])*+"
# What shows that a line is a program's, in which a secret would stand in quotes.
_IN_CODE = (
    r"(?:\b(?:const|let|var|type|readonly|return) |\b(?:self|this)\.)\w+ ?[:=]+ $|:= $"
    r"|(?i:(?<![a-z])(?:cancel|cancellation|next|prev|previous|current|first|last|start|end)_?token)"
    r" ?[:=] $"
)
# A type or a variable for a token. One that a person made up tends to say whose or what it is.
_OF_TOKENS = (
    r"(?!(?i:.*(?:secret|pass)|my|dev|test|super|admin|root))"
    r"\D*(?:[a-zA-Z]\.?(?:Token|Key|Credential)|[a-z][._](?:token|key|credential))s?"
)
# A constant in code has a space before its =, which a variable of the environment has not.
_ANY_KEY = (
    rf"(?:_key|_KEY(?= +=|: Final)|(?:per|max|eos|bos|pad|unk|sep)_token)\W*{_TYPE}?\W*[bfru]?$"
)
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


def _is_expression(before: str, value: str, after: str) -> bool:
    """Whether a value with no quotes is a program's. A settings file has such values too."""
    # What is given to an option, or to a variable of the environment, is meant as it stands.
    if _compiled(r"--[\w-]+(?:=| +)$|\b[A-Z_]+=$").search(before):
        return bool(_compiled(r"\b(?:OLD)?PWD=$").search(before)) and value[0] == "/"
    # Programs issue these, while a password may be any word or number, with any signs in it.
    issued = _compiled(r"(?i)(?:token|key|credentials?)\W*$").search(before)
    if (issued or _compiled(_IN_CODE).search(before)) and _compiled(_CALL).fullmatch(value):
        line = value + after
        return line[-1] in "([{," or any(mark in line for mark in ")]>}")
    if not before.endswith(" "):
        return False
    name = value.rstrip(",;:)}]")
    if _compiled(_IN_CODE).search(before):
        return len(name) < 3 or bool(_compiled(_PATH).fullmatch(name))
    # A word that ends its line, or has only a comment after it, could be a setting's whole value.
    if not issued or (name == value and after.lstrip()[:1] in "#" and "." not in name):
        return False
    is_name = _compiled(_PATH).fullmatch(name) and _compiled(_OF_TOKENS).fullmatch(name)
    return bool(is_name or _compiled(r"\d{1,3}|0x[\dA-Fa-f]{1,4}").fullmatch(name))


def _is_ordinary(before: str, value: str, after: str) -> bool:
    """Whether what follows a secret's name is code that fetches one, or just some key of a map."""
    if _compiled(_CODE).match(value) or _is_expression(before, value, after):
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
    after = match.string[match.end() : match.end() + 200].partition("\n")[0].rstrip()
    if _compiled(_BLANK).fullmatch(value) or (after and value in ("A", "An", "The", "the", "No")):
        return match[0]
    if match.lastindex != match.re.groups:
        return label + MASK
    before = match.string[max(match.start() - 40, 0) : match.start()] + label
    # The value may run on into another name, as in a_key=1,password=x.
    if _is_ordinary(before, value, after) and not _compiled(_SIGN_OF_LABEL).search(
        value.casefold()
    ):
        return match[0]
    quote = value[: len(value) - len(value.lstrip("\\")) + 1]
    closed = quote[-1] in "\"'`" and len(value) > len(quote) and value.endswith(quote)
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

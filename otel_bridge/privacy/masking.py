"""Known shapes of secrets, and their masking."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from logging import LogRecord

MASK = "[REDACTED]"

# Text may hold quoted JSON, where a line break before a key reads "\n" with a letter n.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%3D)|(?<=%20))"
# Each alternative starts with a plain letter, which lets a search skip all the other letters.
_ANYWHERE = (
    r"-----BEGIN[A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]*?(?:-----END[A-Z ]{0,50}-----|\Z)"
    r"|sk-(?:ant-(?:api|admin|oat|ort)\d\d)-[\w-]{8,}|sk-(?:proj|svcacct)-[\w-]{32,}"
    r"|gh[pousr]_[A-Za-z0-9]{16,}|github_pat_\w{16,}"
    r"|A[KS]IA[A-Z0-9]{16}"
    r"|AIza[\w-]{30,}"
    r"|xox[abeprs]-[\w-]{8,}|xapp-\d-[\w-]{8,}"
    r"|hooks\.slack\.com/services/[\w/]+|discord(?:app)?\.com/api/webhooks/[\w/-]+"
)
_AT_A_WORD = "|".join(
    (
        r"sk-(?:ant|proj|or|lf)-[\w-]{8,}|sk-[\w-]{20,}|whsec_\w{16,}",
        *(rf"{name}_(?:live|test)_\w{{10,}}" for name in ("sk", "rk")),
        r"gl(?:pat|rt|dt)-[\w-]{16,}|gl(?:sa|c)_[\w=+/-]{24,}",
        *(
            f"{name}_[A-Za-z0-9]{{28,}}"
            for name in ("npm", "hf", "gsk", "r8", "dop_v1", "shpat", "lin_api", "ntn")
        ),
        *(f"{name}-[A-Za-z0-9]{{30,}}" for name in ("xai", "pplx")),
        r"pypi-[\w-]{40,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}|hvs\.[\w-]{20,}",
        r"SG\.[\w-]{16,}\.[\w-]{16,}|AGE-SECRET-KEY-\w+",
    )
)
_SHAPES = rf"{_ANYWHERE}|{_START}(?:{_AT_A_WORD}|(?<![_-])eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w-]*)"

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
        r"((?:\s-u ?|--user[ =])[^\s:]{1,100}:)\S+",
        rf"(<\w{{0,30}}{_NAME}>)[^<]{{1,500}}(?=</)",
        rf"((?:--[a-z-]{{0,30}}{_NAME}|_secret_access_key|_session_token) {{1,9}}(?![-=: ])"
        rf"|{_NAME}{_ASSIGNED}(?![>=]|\*\*|(?:str|string|bytes) ?=)){_UNMASKED}{_VALUE}",
    )
)
# Most text holds no secret. These searches are far quicker than the patterns above, and find
# something wherever those would. The second is for text in lower case.
_may_have_shape = re.compile(f"{_ANYWHERE}|{_AT_A_WORD}|eyJ").search
_may_have_label = re.compile(
    "|".join(
        rf"""{word}(?:\\*["']\]?|\*\*)?[ \t]{{0,40}}[:=>]"""
        for word in (
            *("token", "secret", "passw(?:or)?d", "passphrase", "pwd", "credentials?", "_pass"),
            *("key(?:_base)?", "sig(?:nature)?", "authorization", "cookie"),
        )
    )
    + rf"|--[a-z-]{{0,30}}{_NAME} |_access_key |_session_token |bearer\s|--user|-u(?<=\s-u)"
    + r"|://[^\s@]{1,701}@"
).search
_compiled = cache(re.compile)
# Colour codes and other terminal sequences go whole; then whatever control characters are left.
_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
)
# Ids are most of what gets masked, and these can be cleared at a glance.
is_plain_id = re.compile(
    r"(?:msg|req|toolu|call)_(?:vrtx_|bdrk_)?[A-Za-z0-9]+|[0-9a-f-]+"
).fullmatch


def _keep_label(match: re.Match[str]) -> str:
    return match[match.lastindex or 0] + MASK


def mask(text: str) -> str:
    """Replace each known secret with MASK."""
    if _may_have_shape(text):
        text = _compiled(_SHAPES).sub(MASK, text)
    if _may_have_label(text.casefold()):
        text = _compiled(_LABELLED).sub(_keep_label, text)
    return text


def without_controls(text: str) -> str:
    """Remove what a terminal would act on, which could also hide a secret's shape."""
    return text if text.isprintable() else _CONTROL.sub("", text)


def mask_log_record(record: "LogRecord") -> bool:
    """A filter for our logger, as the program's handlers may print anything that it is given."""
    from traceback import format_exception

    record.msg, record.args = mask(record.getMessage()), None
    if record.exc_info:
        record.exc_text = mask("".join(format_exception(*record.exc_info)).rstrip())
        record.exc_info = None
    return True

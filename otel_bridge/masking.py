"""Known shapes of secrets, and their masking."""

import re

MASK = "[REDACTED]"

# Text may hold quoted JSON, where a line break before a key reads "\n" with a letter n.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%3D)|(?<=%20))"
_SHAPES = re.compile(
    r"-----BEGIN[A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]*?(?:-----END[A-Z ]{0,50}-----|\Z)"
    r"|sk-(?:ant-(?:api|admin|oat|ort)\d\d)-[\w-]{8,}|sk-(?:proj|svcacct)-[\w-]{32,}"
    r"|gh[pousr]_[A-Za-z0-9]{16,}|github_pat_\w{16,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|AIza[\w-]{30,}"
    r"|xox[abeprs]-[\w-]{8,}|xapp-\d-[\w-]{8,}"
    r"|hooks\.slack\.com/services/[\w/]+|discord(?:app)?\.com/api/webhooks/[\w/-]+"
    rf"|{_START}(?:"
    r"sk-(?:ant|proj|or|lf)-[\w-]{8,}|sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{10,}|whsec_\w{16,}"
    r"|gl(?:pat|rt|dt)-[\w-]{16,}|gl(?:sa|c)_[\w=+/-]{24,}"
    r"|(?:npm|hf|gsk|r8|dop_v1|shpat|lin_api|ntn)_[A-Za-z0-9]{28,}|(?:xai|pplx)-[A-Za-z0-9]{30,}"
    r"|pypi-[\w-]{40,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}|hvs\.[\w-]{20,}"
    r"|SG\.[\w-]{16,}\.[\w-]{16,}|AGE-SECRET-KEY-\w+"
    r"|(?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r")"
)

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
_LABELLED = re.compile(
    "|".join(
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
    ),
    re.IGNORECASE,
)
# Ids are most of what gets masked, and these can be cleared at a glance.
is_plain_id = re.compile(
    r"(?:msg|req|toolu|call)_(?:vrtx_|bdrk_)?[A-Za-z0-9]+|[0-9a-f-]+"
).fullmatch


def _keep_label(match: re.Match[str]) -> str:
    return match[match.lastindex or 0] + MASK


def mask(text: str) -> str:
    """Replace each known secret with MASK."""
    return _LABELLED.sub(_keep_label, _SHAPES.sub(MASK, text))

"""Known shapes of secrets, and their masking."""

import re

MASK = "[REDACTED]"

# Text with tool input in it is JSON, where a line break before a key reads "\n" with a letter n.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_SHAPES = re.compile(
    r"-----BEGIN[A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]*?(?:-----END[A-Z ]{0,50}-----|\Z)"
    r"|sk-(?:ant|proj|svcacct|or|lf)-[\w-]{8,}"
    r"|gh[pousr]_[A-Za-z0-9]{16,}|github_pat_\w{16,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|AIza[\w-]{30,}"
    r"|xox[abeprs]-[\w-]{8,}|xapp-\d-[\w-]{8,}"
    r"|hooks\.slack\.com/services/[\w/]+|discord(?:app)?\.com/api/webhooks/[\w/-]+"
    rf"|{_START}(?:"
    r"sk-[\w-]{20,}|[sr]k_(?:live|test)_\w{10,}|whsec_\w{16,}"
    r"|gl(?:pat|rt|dt)-[\w-]{16,}|gl(?:sa|c)_[\w=+/-]{24,}"
    r"|(?:npm|hf|gsk|r8|dop_v1|shpat|lin_api|ntn)_[A-Za-z0-9]{28,}|(?:xai|pplx)-[A-Za-z0-9]{30,}"
    r"|pypi-[\w-]{40,}|ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}|hvs\.[\w-]{20,}"
    r"|SG\.[\w-]{16,}\.[\w-]{16,}|AGE-SECRET-KEY-\w+"
    r"|(?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r")"
)
_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|pwd|credentials?"
    r"|(?:api|access|secret|private|account|auth|signing|encryption|license)[_-]?key|_key|_pass)"
)
_VALUE = r"""(?:\\?"[^"\n]{1,500}"|'[^'\n]{1,500}'|\\?["']?[^\s"'&,;]+)"""
# Secrets with no shape of their own, known by what stands before them.
_LABELLED = re.compile(
    r"(authorization\\?[\"']?\s{0,4}[:=]\s{0,4}\\?[\"']?(?:(?:bearer|basic|token)\s{1,4})?"
    r"|\bbearer\s{1,4}(?=[\w.~+/=-]{12}))[\w.~+/=-]+"
    r"|(://[^\s/:@]{0,200}:)[^\s/]{1,500}(?=@)"
    r"|((?:\s-u|--user)[ =][^\s:]{1,100}:)\S+"
    rf"|(--[a-z-]{{0,30}}{_SECRET_NAME} (?!-)"
    rf"|{_SECRET_NAME}\\?[\"']?[ \t]{{0,4}}[:=][ \t]{{0,4}})(?!\\?[\"']?\[REDACTED\]){_VALUE}",
    re.IGNORECASE,
)
# Ids are most of what gets masked, and these can be cleared at a glance.
is_plain_id = re.compile(
    r"(?:msg|req|toolu|call)_(?:vrtx_|bdrk_)?[A-Za-z0-9]+|[0-9a-f-]+"
).fullmatch


def _keep_label(match: re.Match[str]) -> str:
    return (match[match.lastindex or 0]) + MASK


def mask(text: str) -> str:
    """Replace each known secret with MASK."""
    return _LABELLED.sub(_keep_label, _SHAPES.sub(MASK, text))

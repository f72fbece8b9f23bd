"""The secrets that can be known by their shape alone."""

import re
from functools import cache
from typing import Final

_KEY = r"[A-Za-z0-9]{28,}"
# These are unmistakable even in the middle of a word.
_ANYWHERE = {
    "private_key": r"-----BEGIN[A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[\s\S]*?"
    r"(?:-----END[A-Z ]{0,50}-----|\Z)",
    "anthropic": r"sk-ant-(?:api|admin|oat|ort)\d\d-[\w-]{8,}",
    "openai": r"sk-(?:proj|svcacct)-[\w-]{32,}",
    "github": r"gh[pousr]_[A-Za-z0-9]{16,}|github_pat_\w{16,}",
    "aws": r"A[KS]IA[A-Z0-9]{16}",
    "google": r"AIza[\w-]{30,}",
    "slack": r"xox[abeprs]-[\w-]{8,}|xapp-\d-[\w-]{8,}",
    "webhook": r"hooks\.slack\.com/services/[\w/]+|discord(?:app)?\.com/api/webhooks/[\w/-]+",
}
_AT_A_WORD = {
    "stripe": r"whsec_\w{16,}|[sr]k_(?:live|test)_\w{10,}",
    "gitlab": r"gl(?:pat|rt|dt)-[\w-]{16,}",
    "grafana": r"gl(?:sa|c)_[\w=+/-]{24,}",
    "npm": f"npm_{_KEY}",
    "pypi": r"pypi-[\w-]{40,}",
    "hugging_face": f"hf_{_KEY}",
    "google": r"ya29\.[\w-]{20,}|GOCSPX-[\w-]{20,}",
    "vault": r"hvs\.[\w-]{20,}",
    "private_key": r"AGE-SECRET-KEY-\w+",
    "api_key": r"sk-(?:ant|proj|or|lf)-[\w-]{8,}|sk-[\w-]{20,}|SG\.[\w-]{16,}\.[\w-]{16,}"
    rf"|(?:gsk|r8|dop_v1|shpat|lin_api|ntn)_{_KEY}|(?:xai|pplx)-[A-Za-z0-9]{{30,}}",
    "jwt": r"(?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
}
# Text may hold quoted JSON, where a line break before a key reads "\n" with a letter n.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%3D)|(?<=%20))"
SHAPES: Final = "{}|{}(?:{})".format(
    "|".join(f"({shape})" for shape in _ANYWHERE.values()),
    _START,
    "|".join(f"({shape})" for shape in _AT_A_WORD.values()),
)
_KINDS = (*_ANYWHERE, *_AT_A_WORD)

# Every tool result is searched, and SHAPES would take a quarter of a replay's time for that. A
# pattern that begins with one fixed character is ten times quicker, and each shape has one such.
_SIGNS = [
    re.compile(sign).search
    for sign in (
        r"-(?<=[kabeprstixXE-]-)(?=[\w-]{8}|BEGIN)(?:(?<=sk-)(?:(?<![aei]sk-)|ant|proj|svcacct)"
        r"|(?<=xox.-)|(?<=xapp-)|(?<=glpat-)|(?<=gl.t-)|(?<=pypi-)|(?<=xai-)|(?<=pplx-)"
        r"|(?<=GOCSPX-)|(?<=AGE-)|BEGIN)",
        r"_(?=[+/-9=A-Z_a-z-]{10})(?:(?<=gh[pousr]_)|(?<=pat_)|(?<=whsec_)|(?<=k_live_)"
        r"|(?<=k_test_)|(?<=glsa_)|(?<=glc_)|(?=[A-Za-z0-9]{28})(?:(?<=npm_)|(?<=hf_)|(?<=gsk_)"
        r"|(?<=r8_)|(?<=p_v1_)|(?<=n_api_)|(?<=ntn_)))",
        r"\.(?<=[9sGkdp]\.)(?:(?<=ya29\.)|(?<=hvs\.)|(?<=SG\.)|com/(?:services|api/webhooks)/)",
        r"I(?:(?<=A[KS]I)A[A-Z0-9]{16}|(?<=AI)za)",
        r"J(?<=eyJ)[\w-]{8}",
    )
]
# What manuals and tests show in place of a secret, and a key's frame with nothing in it.
_MADE_UP = r"(?i)example|your|dummy|fake|sample|placeholder|redacted|x{5}|0{6}|12345|abcdef|test"
# Some keys have no digits, or dashes among them. Their case changes as that of no word does.
_RANDOM = (
    r"(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}|A[KS]IA"
    r"|^(?:.*?(?:[A-Z\d][a-z][A-Z\d]|[a-z][A-Z\d][A-Z])){2}"
)
_compiled = cache(re.compile)


def may_have_shape(text: str) -> bool:
    for sign in _SIGNS:  # noqa: SIM110 (a generator would cost more than a short text's search)
        if sign(text):
            return True
    return False


def kinds_in(text: str) -> list[str]:
    """The kinds of secret in a text. Masking hides more: whatever only might be one."""
    if not may_have_shape(text):
        return []
    kinds = set()
    for match in _compiled(SHAPES).finditer(text):
        start = match[0][:200].removeprefix("sk_test")
        if _compiled(_RANDOM).search(start) and not _compiled(_MADE_UP).search(start):
            kinds.add(_KINDS[(match.lastindex or 0) - 1])
    return sorted(kinds)

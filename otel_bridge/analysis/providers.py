"""Who served a model call, by the well-known names of the GenAI conventions."""

import re
from functools import lru_cache

# Such as us.anthropic.claude-opus-4-6-v1, alone or at the end of an ARN.
BEDROCK_ID = re.compile(
    r"(?:[a-z-]+\.)?(?:anthropic|openai|amazon|meta|mistral|cohere|deepseek|qwen|ai21|moonshotai"
    r"|moonshot|minimax|google|nvidia|writer|zai|xai)\.(?P<model>[a-z].*?)(?:-v\d+)?(?::\w+)*"
)
# What agents and gateways call each provider.
_SPELLINGS = {
    "aws.bedrock": r".*bedrock.*|aws",
    "gcp.vertex_ai": r".*vertex.*",
    "azure.ai.inference": r"azure.ai|azure.ai.inference|.*foundry.*",
    "azure.ai.openai": r"azure.*",
    "gcp.gemini": r"google|google.(?:gemini.*|generative.ai|ai.*)|gemini(?:.cli|.api)?",
    "anthropic": r"anthropic|firstparty",
    "openai": r"openai(?:.codex|.responses|.chat)?|chatgpt",
    "mistral_ai": r"mistral(?:.?ai)?",
    "x_ai": r"x.?ai",
    "moonshot_ai": r"moonshot(?:.?ai)?",
    "ibm.watsonx.ai": r".*watsonx.*",
}
_MAKERS = {
    "anthropic": r"claude",
    "openai": r"gpt-|chatgpt|codex-|o\d(?:-|$)",
    "gcp.gemini": r"gemini",
    "deepseek": r"deepseek",
    "x_ai": r"grok",
    "mistral_ai": r"(?:mis|mix|codes|devs|magis|minis)tral",
    "moonshot_ai": r"kimi",
    "cohere": r"command-",
}
_CLOUDS = ("aws.bedrock", "gcp.vertex_ai", "azure.ai.inference", "azure.ai.openai")


def _well_known(name: str) -> str:
    lower = name.lower()
    return next((known for known, rule in _SPELLINGS.items() if re.fullmatch(rule, lower)), name)


def _cloud(model: str) -> str | None:
    """The cloud that a model's name gives away."""
    *route, last = model.split("/")
    if model.startswith("arn:aws") or BEDROCK_ID.fullmatch(last):
        return "aws.bedrock"
    if re.search(r"@(?:\d{8}|default|latest)", last) or "publishers" in route:
        return "gcp.vertex_ai"
    return next((name for name in map(_well_known, route) if name in _CLOUDS), None)


@lru_cache(maxsize=1024)
def provider_name(model: str, logged: str | None = None) -> str | None:
    """The value for gen_ai.provider.name. A logged name with no well-known form is kept.

    A cloud's model id outweighs the log, which often names only whose API the agent speaks.
    """
    model = model[:512].lower()
    if cloud := _cloud(model):
        return cloud
    if logged:
        return _well_known(logged)
    last = model.rpartition("/")[2]
    return next((maker for maker, rule in _MAKERS.items() if re.match(rule, last)), None)

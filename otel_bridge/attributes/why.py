"""What the work shipped, and why it was slow, costly or failed"""

from otel_bridge.attributes.declare import Attribute as A
from otel_bridge.attributes.declare import EventName as E

# fmt: off
ATTRIBUTES = (
    A("vcs.repository.url.full", "string", "The repository's web address, without credentials"),
    A("vcs.ref.head.revision", "string", "The commit that a tool call made; on a task, its last"),
    A("vcs.change.id", "string", "The number of the pull request that a tool call opened; on a task, its last"),
    A("agentic.time.model_ms", "double", "The part of a task's or dispatch's duration that went to models"),
    A("agentic.time.tools_ms", "double", "The part that went to tools and checks"),
    A("agentic.time.person_ms", "double", "The part spent waiting for a person"),
    A("agentic.time.retry_ms", "double", "The part spent on attempts that failed, and on waiting to try again"),
    A("agentic.time.other_ms", "double", "The rest of the duration, which the log does not account for"),
    A("agentic.wait.duration_ms", "double", "How long a tool call waited for a person"),
    A("agentic.wait.inferred_ms", "double", "How much of agentic.time.person_ms is a guess"),
    A("otel_bridge.wait.inferred", "boolean", "A wait for a person is a guess: the log does not show it"),
    A("agentic.error.class", "string", "What kind of failure it was, from a small fixed set"),
    A("agentic.tool.repeat_of", "string", "The span id of the first call that failed with the same arguments"),
    A("agentic.tool.lines_discarded", "int", "Lines in the text of an edit that was declined or interrupted"),
    A("agentic.previous_call.model", "string", "On a task's first model call, if it read less from the cache than the session had there: the model of the call before"),
    A("agentic.previous_call.cached_tokens", "int", "The tokens that that call left in the cache"),
    A("agentic.previous_call.gap_ms", "int", "The time since that call"),
    A("agentic.context.limit_tokens", "int", "The most input that the model takes"),
    A("agentic.findings", "string[]", "The kinds of finding in a task"),
    A("agentic.finding.kind", "string", "loop, cache_miss, context_limit, api_retries or discarded_work"),
    A("agentic.finding.cause", "string", "What a cache miss came after, why work was discarded, or the class of a repeated failure"),
    A("agentic.finding.cost_usd", "double", "The estimated dollars at stake"),
    A("agentic.finding.duration_ms", "double", "The time at stake"),
    A("agentic.finding.count", "int", "How many failed calls or retries there were"),
    A("agentic.finding.tokens", "int", "The tokens that missed the cache, or the context at its largest"),
    A("agentic.finding.gap_ms", "int", "The pause before a cache miss"),
    A("agentic.finding.tool", "string", "The tool that kept failing, or whose result grew the context most"),
    A("agentic.finding.span_id", "string", "That tool call's span; in a loop, the first"),
    A("gen_ai.input.messages", "string", "The prompt, as the GenAI conventions' JSON", "full"),
    A("gen_ai.output.messages", "string", "The reply, in the same form", "full"),
)

EVENTS = (
    E("agentic.finding", "Time or money was lost here"),
)
# fmt: on

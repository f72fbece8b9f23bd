"""Invented sessions of Qwen Code and Copilot CLI, each as its log and its export."""

from datetime import timedelta

from tests.native.support import Export
from tests.support.transcripts import START


def stamp(second):
    return (START + timedelta(seconds=second)).isoformat(timespec="milliseconds")


class Qwen:
    """Prompts that are retried, stopped, declined, and failed for good. A title is not logged."""

    MODEL = "qwen3-coder-plus"

    def __init__(self):
        self.export, self.log = Export("qwen-code", "qwen-code.", **{"session.id": "q1"}), []
        self._prompt(1)
        self._error(3, "busy", status_code=429)
        self._response(12, "read_file")
        title = {"prompt_id": "side-query:session-title", "input_token_count": 70}
        self.export.event("api_response", 12.5, duration_ms=1000, **title)
        self._tool(14, "read_file", "success")
        self._response(18)
        self._prompt(100)
        self._error(103, "Request was aborted.")
        self._prompt(200)
        self._response(203, "edit")
        self._tool(210, "edit", "cancelled", decision="reject")
        self._prompt(300)
        self._error(303, "no key", status_code=401)

    def _record(self, at, kind, **fields):
        own = {"uuid": f"u{len(self.log)}", "parentUuid": None, "sessionId": "q1", "type": kind}
        self.log.append({**own, "timestamp": stamp(at), "cwd": "/src/shop", **fields})

    def _event(self, name, at, **fields):
        fields |= {"prompt_id": self._id, "duration_ms": 1500}
        self.export.event(name, at, **fields)
        payload = {"uiEvent": {"event.name": f"qwen-code.{name}", **fields}}
        self._record(at, "system", subtype="ui_telemetry", systemPayload=payload)

    def _prompt(self, at):
        self._id = f"q1########{at}"
        self.export.event("user_prompt", at, prompt_id=self._id)
        self._record(at, "user", message={"role": "user", "parts": [{"text": "Go"}]})

    def _error(self, at, message, **fields):
        self._event("api_error", at, model=self.MODEL, error_message=message, **fields)

    def _response(self, at, tool=None):
        used = {"input_token_count": 1000 + at, "output_token_count": 20}
        self._event("api_response", at, model=self.MODEL, response_id=f"r{at}", **used)
        part = {"functionCall": {"id": tool, "name": tool, "args": {}}} if tool else {"text": "Ok"}
        self._record(at, "assistant", message={"role": "model", "parts": [part]})

    def _tool(self, at, name, status, **fields):
        self._event("tool_call", at, function_name=name, status=status, **fields)
        part = {"functionResponse": {"id": name, "name": name, "response": {"output": ""}}}
        self._record(
            at, "tool_result", message={"parts": [part]}, toolCallResult={"status": status}
        )


class Copilot:
    """Three prompts of two calls each. The log has their input only as a closing total."""

    MODEL = "gpt-5.5"

    def __init__(self):
        self.export = Export("github-copilot", "", **{"gen_ai.conversation.id": "c1"})
        self.log, starts = [], (10, 15, 20, 25, 30, 35)
        self._record(0, "session.start", sessionId="c1", producer="copilot-agent", version=1)
        for at in starts:
            if not at % 10:
                self._record(at, "user.message", content="Go", interactionId=f"i{at}")
                self.export.span("invoke_agent", at, at + 8, at)
            self._response(at)
        used = {"inputTokens": sum(starts) * 100, "outputTokens": sum(starts)}
        total = {"requests": {"count": len(starts)}, "usage": used}
        self._record(99, "session.shutdown", modelMetrics={self.MODEL: total})

    def _record(self, at, kind, **data):
        own = {"id": f"e{len(self.log)}", "timestamp": stamp(at), "parentId": None}
        self.log.append({"type": kind, "data": data, **own})

    def _response(self, at):
        told = {"model": self.MODEL, "outputTokens": at, "apiCallId": f"a{at}"}
        self._record(at, "assistant.turn_start")
        self._record(at + 3, "assistant.message", content="Ok", **told)
        used = {"usage.input_tokens": at * 100, "usage.output_tokens": at}
        used |= {"request.model": self.MODEL, "response.id": f"a{at}"}
        fields = {f"gen_ai.{name}": value for name, value in used.items()}
        self.export.span("chat", at, at + 3, 100 + at, at - at % 10, **fields)

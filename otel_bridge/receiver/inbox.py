"""The files that the receiver writes: one for each session, in OTLP JSON Lines.

Only the fields that the readers use are written, and text only at --content full.
"""

import os
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history.redaction import privacy_at
from otel_bridge.model import Attributes, Content
from otel_bridge.otlp.files import Fields, batches
from otel_bridge.otlp.signals import KEYS, SCOPE, Signal
from otel_bridge.otlp.values import key_values
from otel_bridge.sources.native.agents import NO_WORK, Told, told
from otel_bridge.sources.native.names import received_name
from otel_bridge.sources.native.records import Text
from otel_bridge.system.files import private_folder, sync_folder


class Inbox:
    def __init__(self, folder: Path, content: Content) -> None:
        self.folder, self._privacy = folder, privacy_at(content)
        self._lock = threading.Lock()
        private_folder(folder)

    def _fields(self, one: Told) -> Attributes:
        fields: Attributes = {one.export.sessions[0]: self._privacy.name(one.session)}
        for name, value in one.record.fields.items():
            if one.export.fields[name] is Text:
                value = self._privacy.attributes({"input.value": value})["input.value"]
            elif isinstance(value, str):
                value = self._privacy.name(value)
            fields[name] = value
        return fields

    def _encoded(self, one: Told) -> dict[str, Any]:
        record, name = one.record, one.export.prefix + one.record.name
        given = {"attributes": key_values(self._fields(one))}
        start, end = str(record.start), str(record.end)
        if record.signal == "metrics":
            value = record.fields["value"]
            point = {"startTimeUnixNano": start, "timeUnixNano": end, "asDouble": value, **given}
            return {"name": name, "sum": {"dataPoints": [point]}}
        ids = {"traceId": record.trace, "spanId": record.span}
        if record.signal == "logs":
            return {"eventName": name, "timeUnixNano": end, **ids, **given}
        times = {"startTimeUnixNano": start, "endTimeUnixNano": end}
        status = {"status": {"code": 2 * record.failed}}
        return {"name": name, **ids, "parentSpanId": record.parent, **times, **status, **given}

    def _append(self, path: Path, line: bytes) -> None:
        with open(path, "a+b", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            size = file.seek(0, os.SEEK_END)
            # A power cut may have left half a line, which must not spoil this one.
            file.seek(max(size - 1, 0))
            rest = memoryview(b"\n" + line if file.read(1).strip() else line)
            try:
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
        if not size:
            sync_folder(self.folder)

    def store(self, signal: Signal, request: Fields) -> tuple[int, str]:
        """Returns, once all is on disk, how many records were not taken and why.

        Raises ValueError for what is no request, and OSError.
        """
        diagnostics, sessions = Diagnostics(), defaultdict(list)
        text = self._privacy.content == "full"
        with self._lock:
            for batch in batches(signal, request):
                if batch.scope_name == SCOPE:
                    diagnostics.skip("records of otel-bridge itself", len(batch.records))
                    continue
                for one in told(signal, batch, text, ("", 0), diagnostics):
                    key = one.export.source, one.export.service, self._privacy.name(one.session)
                    sessions[key].append(self._encoded(one))
            outer, middle, inner = KEYS[signal]
            for (source, service, session), records in sessions.items():
                resource = {"attributes": key_values({"service.name": service})}
                line = {outer: [{"resource": resource, middle: [{inner: records}]}]}
                path = self.folder / received_name(source, session)
                self._append(path, msgspec.json.encode(line) + b"\n")
        del diagnostics.skipped[NO_WORK]
        causes = [f"{kind} are not kept" for kind in diagnostics.skipped]
        causes += [problem.cause for problem in diagnostics.problems[:1]]
        return diagnostics.skipped.total() + diagnostics.unreadable, "; ".join(causes)

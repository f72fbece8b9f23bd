"""Reads the files of one log in the right order: sessions, then subagents, then streams."""

from collections.abc import Iterator, Sequence
from heapq import merge

from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Task
from otel_bridge.readers.checkpoints import Checkpoints
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.sources.claude_code import layout, stream
from otel_bridge.sources.claude_code.reader import Reader
from otel_bridge.sources.claude_format.decoding import TRANSCRIPT


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    checkpoints = Checkpoints(files, context)
    agent_ids = {file: layout.agent_id_of(file) for file in files}
    agent_files = {id for file, id in agent_ids.items() if id and not layout.is_sidecar(file)}
    reader = Reader(context, checkpoints, agent_files)
    sidecars: dict[str, layout.Sidecar] = {}
    main: list[LogFile] = []
    side: list[LogFile] = []
    streams: list[LogFile] = []
    for file, agent_id in agent_ids.items():
        if file in checkpoints.done:
            continue
        if layout.is_sidecar(file):
            checkpoints.enter(agent_id or "", file)
            checkpoints.mention(agent_id)
            sidecars[agent_id or ""] = layout.read_sidecar(file, context.diagnostics)
        elif not agent_id and layout.is_stream(file):
            streams.append(file)
        else:
            (side if agent_id else main).append(file)
    if context.resume and (streams or main != [checkpoints.main]):
        raise StaleCheckpointError
    # A stream is compared with all of its transcript.
    checkpoints.active &= not streams
    main = layout.originals_first(main)
    for file in main[:-1]:
        checkpoints.enter(0, file)
        reader.read(file, TRANSCRIPT.records(file, context.diagnostics))
    for file in main[-1:]:
        reader.read(file, checkpoints.main_records(file, TRANSCRIPT))
    for file in layout.originals_first(side):
        checkpoints.enter(agent_ids[file] or "", file)
        checkpoints.mention(agent_ids[file])
        reader.read(file, TRANSCRIPT.records(file, context.diagnostics))
    tasks = reader.tasks(sidecars)
    if not streams:
        return tasks
    stand_ins = stream.read(streams, context, reader.responses.ids)
    return merge(tasks, stand_ins, key=lambda task: task.root.start)

"""Stages for a long session, task or dispatch, guessed from what its calls did.

They only arrange a trace for its reader, so they are added last and enter no figure. Each boundary
follows from the steps before it and the step at it, so a task that grows keeps its stages.
"""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Final

from otel_bridge.analysis.explain import note_calls
from otel_bridge.analysis.prepare import INFERRED_STAGE, total_up
from otel_bridge.model import Node
from otel_bridge.model.actions import ACTION, COMMAND
from otel_bridge.model.commands import purpose_of
from otel_bridge.model.ids import number

# With more children than this, a task or dispatch is long.
LONG: Final = 30
_MOST = 40
# From this many children on, a logged stage goes inside an inferred one like any other step.
_CROWDED = 30
_FEWEST_STEPS = 3
_STAGED = ("session", "task", "dispatch")
_SOURCE = "otel_bridge.source"
_STAGES = ("explore", "edit", "verify", "ship")
_OF_ACTION = {"edit": "edit"} | dict.fromkeys(("read", "search", "web"), "explore")
# A stage's id is that of its first span with some bits flipped, so a ledger can be asked for it.
_FLIPPED = 0x5A17_C3E9_6B2D_84F1


def stage_numbers(spans: Iterable[int]) -> tuple[int, ...]:
    """The ids of the stages that might begin with these spans, all as a ledger's numbers."""
    return tuple([span ^ _FLIPPED for span in spans])


def _stage_of(node: Node) -> str | None:
    if command := node.attributes.get(COMMAND):
        purpose = purpose_of(str(command))
        return purpose if purpose in _STAGES else None
    if "vcs.ref.head.revision" in node.attributes and node.role == "tool_call":
        # Release 0.2 stored no command, but it did store the commit.
        return "ship"
    if node.role == "tool_call":
        return _OF_ACTION.get(str(node.attributes.get(ACTION)))
    return "verify" if node.role == "check" else None


def _steps(children: list[Node]) -> Iterator[list[Node]]:
    """Each response with the calls that it asked for. Where no response is logged, each call."""
    step: list[Node] = []
    for child in children:
        if step and (child.role in ("model_call", "stage") or step[0].role != "model_call"):
            yield step
            step = []
        step.append(child)
    yield step


def _name(done: Callable[[str], int]) -> str:
    """One edit or commit says more of a stage than all the reading around it."""
    if done("ship"):
        return "ship"
    edits, checks = done("edit"), done("verify")
    return "verify" if checks > edits else "edit" if edits else "explore"


def _grouped(children: list[Node]) -> list[list[Node]]:
    """A new group begins where the work changes, once the last one is long enough.

    That length grows with the steps so far and as the room runs out, so no task has too many.
    """
    groups: list[list[Node]] = []
    done = dict.fromkeys(_STAGES, 0)
    begun, alone = 0, True
    for at, step in enumerate(_steps(children)):
        # A script's work is in the calls under it.
        made = (n for call in step if call.role == "tool_call" for n in call.children)
        kinds = [kind for node in (*step, *made) if (kind := _stage_of(node))]
        doing, room, kind = _name(done.__getitem__), _MOST - len(groups), _name(kinds.count)
        least = max(_FEWEST_STEPS, 2 * at // room) if room else at + 1
        if not kinds or kind == doing:
            least *= 6
        elif "ship" in (kind, doing) and room > _MOST / 2:
            least = 1
        elif kind == "explore" and doing != "ship":
            # Reading a file between two edits is part of editing.
            least *= 3
        logged = step[0].role == "stage" and len(groups) < _CROWDED
        if alone or logged or at - begun >= least:
            groups.append([])
            done, begun = dict.fromkeys(_STAGES, 0), at
        groups[-1] += step
        for kind in kinds:
            done[kind] += 1
        alone = logged
    return groups


def _stage(members: list[Node]) -> Node:
    start, end = min([node.start for node in members]), max([node.end for node in members])
    stage = Node("stage", "", "", start, end, children=members)
    done = [*filter(None, map(_stage_of, stage.walk()))]
    # A ledger tells of agents, and not of what they did.
    agents = not done and any(node.role == "dispatch" for node in stage.walk())
    stage.name = "delegate" if agents else _name(done.count)
    stage.id = (int.from_bytes(members[0].id) ^ _FLIPPED).to_bytes(8)
    stage.attributes[INFERRED_STAGE] = True
    if any(node.outcome == "running" for node in members):
        stage.outcome = "running"
    if members[0].role == "task" and _SOURCE in members[0].attributes:
        # By this a reader of OTLP knows that it is above tasks, and no part of one.
        stage.attributes[_SOURCE] = members[0].attributes[_SOURCE]
    total_up(stage)
    note_calls(stage)
    return stage


def infer_stages(nodes: Iterable[Node], sent: Container[int] = ()) -> list[Node]:
    """Put stages into the long runs among some prepared nodes, and return the stages.

    `sent` has the ids that a destination was given. A span that went without a stage, when its task
    was short or from an earlier release, keeps its place, and no stage is made around it.
    """
    made = []
    for run in [n for n in nodes if len(n.children) > LONG and n.role in _STAGED]:
        children = sorted(run.children, key=lambda node: node.start)
        if len(children) <= _MOST and not any(n.role.endswith("_call") for n in children):
            # Named agents, stages and checks say more than a guess would, while they fit.
            continue
        run.children, staged = [], number(run.id) not in sent
        for members in _grouped(children):
            if len(members) == 1 and members[0].role == "stage":
                run.children += members
                continue
            stage = _stage(members)
            # Whatever was sent after a stage went in a stage too, even if that one never arrived.
            staged = staged or number(stage.id) in sent
            staged = staged or not any(number(node.id) in sent for node in members)
            run.children += [stage] if staged else members
            made += [stage] * staged
    return made

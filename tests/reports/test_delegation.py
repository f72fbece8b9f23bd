from tests.reports.work import agent, audit, columns, event, report


def _row(name, time, coordinator, count, **given):
    given |= {"coordinator": coordinator, "count": count}
    return event(name, time, **{f"delegation__{key}": value for key, value in given.items()})


def _history():
    counters = {"tree_size": 9, "brain_writes_count": 2, "parallel_vs_serial_ratio": 0.5}
    audited = audit(
        0,
        99,
        _row("delegation", 1, "cto", 7, floor_met=True, inline_work_detected=False, **counters),
        _row("delegation", 2, "lead", 1, floor_met=False, below_floor__justified=True),
        _row("delegation", 3, "lead", 2, floor_met=False),
        _row("violation", 4, "lead", 2),
        _row("delegation", 5, "lead", 6, floor_met=True, inline_work_detected=True),
    )
    return audited, audit(0, 9, agent("dev", 0, 9))


def test_compliance():
    """A justified turn complies without meeting the floor, and a task with no row is a gap."""
    result = report("delegation", *_history())

    assert result["summary"] == {
        "turns": 4,
        "floor_met": 2,
        "floor_met_rate": 0.5,
        "justified": 1,
        "unjustified": 1,
        "compliance_rate": 0.75,
        "violations": 1,
        "inline_work": 1,
        "mean_dispatches": 4,
        "mean_parallel_ratio": 0.5,
        "mean_tree_size": 9,
        "brain_writes": 2,
        "tasks_without_turns": 1,
    }
    assert columns(
        result["coordinators"], "coordinator", "turns", "floor_met_rate", "violations"
    ) == [
        ("cto", 1, 1, 0),
        ("lead", 3, 0.333333, 1),
    ]


def test_violations():
    """A breach that is both a turn and an incident is listed once; an unreported one is marked."""
    rows = report("delegation", *_history())["violations"]

    assert columns(rows, "dispatches", "breaches", "logged") == [
        (6, ["inline work"], False),
        (2, ["below floor"], True),
    ]

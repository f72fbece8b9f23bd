import pytest


@pytest.fixture
def usual(home):
    """A project's folder in the place where Claude Code keeps its logs."""
    folder = home / ".claude/projects/-home-dev-src-shop"
    folder.mkdir(parents=True)
    return folder

import pytest

from otel_bridge.model.repositories import public_url, repository_name
from tests.sources.rollouts import Rollout
from tests.support.data import corpus
from tests.support.otlp import with_role
from tests.support.run import replayed
from tests.support.transcripts import Transcript
from tests.why.support import spans_for, values

COMMIT, CHANGE, NAME = "vcs.ref.head.revision", "vcs.change.id", "vcs.repository.name"
PULL = "https://github.com/acme/shop/pull/12"


@pytest.mark.parametrize(
    "folder",
    [
        "/home/dev/src/shop",
        "/home/dev/src/shop/packages/api",
        "/home/dev/src/shop/.claude/worktrees/228/.build/cwd",
        "/home/dev/shop/.worktrees/fix",
        "/home/dev/shop/worktrees/fix",
        "/home/dev/worktrees/shop/fix",
        "/Users/dev/code/shop-worktrees/fix/assets",
        "/Users/dev/code/shop.worktrees/fix",
        "/Users/dev/code/shop-issue-90",
        "/Users/dev/code/shop.fix-tax",
        "/Users/dev/.codex/worktrees/a1b2/shop/api",
        "/Users/dev/.cursor/worktrees/shop/xyz",
        "/Users/dev/conductor/workspaces/shop/oslo",
        "/Users/dev/go/src/github.com/acme/shop/api",
        "/Users/dev/Projects/lab/shop",
        r"C:\Users\Dev One\source\repos\shop\.claude\worktrees\86",
        "/mnt/c/Users/dev/shop",
        "/srv/shop.git",
    ],
)
def test_folders_count_to_their_repository(folder):
    """The layouts of agents and worktree tools lead back to one name."""
    assert repository_name(folder, None, "fix/tax") == "shop"


@pytest.mark.parametrize(
    "folder", ["/home/dev", "/Users/dev/.claude", "/home/dev/src", r"C:\Users\dev\docs", "/root"]
)
def test_a_home_folder_names_nobody(folder):
    """No layout makes the user's name a repository's."""
    assert repository_name(folder, None) in ("~", ".claude", "src", "docs")


@pytest.mark.parametrize(
    "address",
    [
        "https://git.test/acme/shop.git",
        "https://dev:pa/ss@w0rd@git.test/acme/shop/",
        "https://s3cret@git.test/acme/shop?access_token=s3cret#top",
        "ssh://dev@git.test:2222/acme/shop.git",
        "dev@git.test:acme/shop.git",
        "dev:s3cret@git.test:acme/shop.git",
    ],
)
def test_credentials_leave_no_trace(address):
    """Every spelling of a remote gives its web address."""
    assert public_url(address) == "https://git.test/acme/shop"


@pytest.mark.parametrize("address", ["/home/dev/shop", "file:///home/dev/shop", "C:/Users/dev"])
def test_a_remote_on_disk_is_no_address(address):
    """Its path would name a person."""
    assert public_url(address) is None


def test_a_session_that_moves_into_a_subfolder(logs):
    """It stays in the repository that it began in, and the project stays the folder's name."""
    session = Transcript().turn()
    session.common["cwd"] += "/billing"

    spans = spans_for(logs, session.turn())

    assert values(spans, "task", NAME) == ["shop", "shop"]
    assert values(spans, "task", "agentic.project") == ["shop", "billing"]


@pytest.mark.parametrize(
    ("command", "output", "failed", "commit", "change"),
    [
        ("git add . && git commit -m Zebra", "[main 1a2b3c4] Zebra", False, "1a2b3c4", None),
        ("git -C 'a b' commit", "[main (root-commit) 1a2b3c4] Zebra", False, "1a2b3c4", None),
        ("git commit -m x; git push", "Exit code 1\n[a/b 1a2b3c4] x", True, "1a2b3c4", None),
        ("git commit -qm Zebra && git rev-parse HEAD", "1a2b3c4d5e", False, "1a2b3c4d5e", None),
        ("git commit -m x; git log --oneline", "nothing to commit\n1a2b3c4 x", False, None, None),
        ('grep -A1 "git commit" notes', "[main 1a2b3c4] Zebra", False, None, None),
        ("gh pr create --title Zebra", f"Warning: 1 change\n{PULL}\n", False, None, "12"),
        ("gh pr create || true", f"a pull request already exists:\n{PULL}", False, None, None),
        ("gh pr view 12 --json url -q .url", PULL, False, None, None),
        ("glab mr create", "https://git.test/acme/shop/-/merge_requests/7", False, None, "7"),
    ],
)
def test_only_what_was_made_counts(logs, command, output, failed, commit, change):
    """The call and its task have it at the lowest content level, without the message."""
    session = Transcript().user()
    session.tool("Bash", "toolu_1", {"command": command}, content=output, error=failed).answer()

    spans = spans_for(logs, session, options=("--content", "none"))

    for role in ("task", "tool_call"):
        assert (values(spans, role, COMMIT), values(spans, role, CHANGE)) == ([commit], [change])
    assert "Zebra" not in str(spans)


def test_a_pull_request_counts_where_it_was_opened(logs):
    """Its link is logged again in later turns, and does not rename the repository."""
    session = Transcript(cwd="/home/dev/checkout")
    for _ in range(2):
        session.user().add("pr-link", prUrl=PULL).answer().close()

    spans = spans_for(logs, session)

    assert values(spans, "task", CHANGE) == ["12", None]
    assert values(spans, "task", NAME) == ["checkout", "checkout"]
    assert values(spans, "task", "vcs.repository.url.full")[0] == "https://github.com/acme/shop"


def test_a_commit_that_outlasts_its_call():
    """Codex gets the output of a slow command from a later call."""
    rollout = Rollout()
    rollout.prompt()
    rollout.tool("exec_command", "c1", "Process running with session ID 7", {"cmd": "git commit"})
    done = "Process exited with code 0\nOutput:\n[main 1a2b3c4] Zebra"
    rollout.tool("write_stdin", "c2", done, {"session_id": 7, "chars": ""})
    rollout.answer()
    rollout.write()

    assert values(replayed("logs").spans, "task", COMMIT) == ["1a2b3c4"]


def test_the_corpus():
    """Worktrees of one repository have one name, whichever agent worked there."""
    tasks = [span.attributes for span in with_role(replayed(corpus("")).spans, "task")]

    assert all(NAME in task for task in tasks if "agentic.project" in task)
    worktrees = [task for task in tasks if task.get("agentic.project") in ("cwd", "228", "86")]
    assert {task[NAME] for task in worktrees} == {"irrlicht"}
    assert {task[CHANGE] for task in tasks if CHANGE in task} == {"91", "92"}

import os
import re
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest
import yaml

from tests.support.data import DATA, ROOT
from tests.support.otlp import totals, with_role


@pytest.mark.skipif(sys.platform != "linux", reason="the recipe is for a Linux runner")
def test_recipe(receiver, logs):
    """The manual's last step sends an agent's stream under the workflow's span."""
    (workflow,) = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/guides/ci.md").read_text(), re.DOTALL
    )
    step = yaml.safe_load(workflow)["jobs"]["agent"]["steps"][-1]
    shutil.copy(DATA / "cases/claude-stream-json/input/run.jsonl", logs)
    runner = {"GITHUB_RUN_ID": "4711", "GITHUB_RUN_ATTEMPT": "2", "RUNNER_TEMP": str(logs)}
    runner["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    given = dict(zip(step["env"], (receiver.url, "x-team=shop"), strict=True))

    subprocess.run(["bash", "-ec", step["run"]], env=os.environ | runner | given, check=True)

    (task,) = with_role(receiver.spans, "task")
    assert {span.trace for span in receiver.spans} == {sha256(b"47112t").hexdigest()[:32]}
    assert task.parent == sha256(b"47112s").hexdigest()[16:32]
    assert totals(receiver.spans) == (2, 1, 1837, 4211, 29500, 673)

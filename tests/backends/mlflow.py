"""MLflow's tracking server: OTLP traces in, its REST API out."""

from pathlib import Path
from typing import Any

from tests.backends.server import Server, installed
from tests.support.ports import free_ports


class MLflow(Server):
    """Takes traces only, each for the experiment that a header names."""

    def __init__(self, folder: Path) -> None:
        ports = [port] = free_ports(1)
        # `mlflow server` would start these as children, which outlive a kill.
        command: list[str | Path] = [installed("mlflow/bin/python"), "-m", "uvicorn"]
        command += ["mlflow.server.fastapi_app:app", "--host", "127.0.0.1", "--port", str(port)]
        env = {
            "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": str(folder / "artifacts"),
            "MLFLOW_DISABLE_TELEMETRY": "true",
            # It would fetch a price list.
            "MLFLOW_MODEL_CATALOG_URI": "",
        }
        super().__init__(command, folder, ports, env)
        self.url = f"http://127.0.0.1:{port}"

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        reply = self.http.post(f"{self.url}/api/{path}", json=body, timeout=300)
        assert reply.ok, reply.text
        return reply.json()

    def experiment(self, name: str) -> str:
        """Make an experiment, and return its id."""
        return str(self._post("2.0/mlflow/experiments/create", {"name": name})["experiment_id"])

    def traces(self, experiment: str) -> list[dict[str, str]]:
        """Return the metadata of each trace, from which its page shows cost and user."""
        place = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": experiment}}
        found = self._post("3.0/mlflow/traces/search", {"locations": [place], "max_results": 500})
        return [trace["trace_metadata"] for trace in found.get("traces", [])]

"""Apache Kafka: one node, which is both broker and controller."""

import shutil
import subprocess
from pathlib import Path

from tests.backends.server import Server, installed
from tests.support.data import unavailable
from tests.support.ports import free_ports

_SETTINGS = """
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{broker},CONTROLLER://127.0.0.1:{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller}
log.dirs=data
num.partitions=2
message.max.bytes=8388608
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
"""
_CLUSTER_ID = "b3RlbC1icmlkZ2UtdGVzdA"


class Kafka(Server):
    """Creates a topic when it is first used."""

    def __init__(self, folder: Path) -> None:
        jars = installed("kafka")
        java = shutil.which("java") or unavailable("Kafka needs java on PATH")
        ports = broker, controller = free_ports(2)
        # Without the optimising compiler, a short run takes far less processor time.
        run = [java, "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*"]
        super().__init__([*run, "kafka.Kafka", "server.properties"], folder, ports)
        self.broker = f"127.0.0.1:{broker}"
        settings = _SETTINGS.format(broker=broker, controller=controller)
        (folder / "server.properties").write_text(settings)
        storage = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID]
        subprocess.run([*run, *storage, "-c", "server.properties"], cwd=folder, env={}, check=True)

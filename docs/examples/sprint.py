"""A planner, a generator and an evaluator, recorded as one trace. The evaluator is a child process.

    OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 python docs/examples/sprint.py

No model is called: the drafts and token counts stand in for one.
"""

import subprocess
import sys

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_bridge import Recorder

MODEL = "claude-sonnet-4-5"
DRAFTS = ["SAVE10", "save10"]

provider = TracerProvider(resource=Resource.create({"service.name": "sprint-harness"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
recorder = Recorder(provider)


def evaluate(draft: str) -> bool:
    with recorder.dispatch("evaluator"):
        with recorder.check("lower-case") as check:
            passed = draft.islower()
            if not passed:
                check.fail("wrong_case", "The code has capital letters")
        recorder.score("Correctness", 5 if passed else 2, out_of=5)
    return passed


def sprint() -> None:
    with recorder.task("coupon-codes", pipeline="sprint", agent="harness") as task:
        with recorder.stage("plan"), recorder.dispatch("planner"):
            recorder.usage(MODEL, input_tokens=1200, output_tokens=300)
            recorder.contract("Coupon codes", standards=["Codes are in lower case"])

        with recorder.stage("build"):
            for draft in DRAFTS:
                with recorder.dispatch("generator", dispatch_id="write-code"):
                    recorder.usage(MODEL, input_tokens=2000, output_tokens=800)
                child = subprocess.run([sys.executable, __file__, draft], env=recorder.child_env())
                if child.returncode == 0:
                    break
                recorder.decision("strategy", "Generate again", rationale="The evaluator objected")
            else:
                task.fail("dead_letter", "No draft passed")

    print(f"{task.span.get_span_context().trace_id:032x}")


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(0 if evaluate(sys.argv[1]) else 1)
    sprint()

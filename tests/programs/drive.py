"""Runs the steps of each program's check.py, with a SIGKILL of the server after each.

Every step is a new process. `write` stores data; `read_and_remove` checks all of it and
deletes some or all; `stay_removed` checks that the deletions lasted too.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from rig import ROOT, Node

STEPS = ("write", "read_and_remove", "stay_removed")
STEP_SECONDS = 600


def environment(program, folder, address):
    """Inherits nothing, so that no step can find credentials or a tracing key."""
    return {
        "BIGTABLE_EMULATOR_HOST": address,
        "EXAMPLES": str(ROOT / "examples"),
        "HOME": str(folder),
        "PATH": str(ROOT / "target/programs" / program / "bin"),
        "PYTHONPATH": str(ROOT / "tests/programs" / program),
        "PYTHONUTF8": "1",
        # A search for credentials fails here, before it asks gcloud or a metadata server.
        "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "absent.json"),
        "NO_GCE_CHECK": "true",
        "LANGSMITH_TRACING": "false",
        "OTEL_SDK_DISABLED": "true",
    }


def run_step(ostraca, program, step, folder, log):
    flags = ["--listen", "127.0.0.1:0", "--http", "off", "--store", folder / "store"]
    with (
        Node([ostraca, "serve", *flags], log=log) as node,
        subprocess.Popen(
            ["python", "-c", f"import check; check.{step}()"],
            cwd=folder,
            env=environment(program, folder, node.address),
            stdout=log,
            stderr=log,
            process_group=0,
        ) as process,
    ):
        try:
            assert process.wait(STEP_SECONDS) == 0, "the step failed"
        finally:
            if process.returncode is None:
                # A step may have children of its own.
                os.killpg(process.pid, signal.SIGKILL)
        assert node.process.poll() is None, "the server stopped"


def passes(ostraca, program):
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("ab") as log:
        for step in STEPS:
            try:
                run_step(ostraca, program, step, Path(name), log)
            except (AssertionError, subprocess.TimeoutExpired) as error:
                print(Path(log.name).read_text(errors="replace"))
                print(f"{program} {step}: FAILED: {error}", flush=True)
                return False
            print(f"{program} {step}: ok", flush=True)
    return True


if __name__ == "__main__":
    ostraca, *programs = sys.argv[1:]
    if failed := [program for program in programs if not passes(ostraca, program)]:
        sys.exit(f"failed: {', '.join(failed)}")

import subprocess
import sys

WORKER_SCRIPT = """
import sys, time
from foretick.execution.worker import initialize_worker
initialize_worker(int(sys.argv[1]))
print("ready", flush=True)
time.sleep(120)
"""


def test_worker_exits_when_its_parent_is_killed_but_not_yet_reaped():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        command = [sys.executable, "-c", WORKER_SCRIPT, str(parent.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
            assert worker.stdout.readline() == "ready\n"
            assert worker.poll() is None
            parent.kill()
            assert worker.wait(timeout=60) == 1

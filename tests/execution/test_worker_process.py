import sys
from contextlib import closing

import psutil
import pytest
from worker_jobs import CrashingJob, ProgressJob, RaisingJob

from foretick import forking
from foretick.execution.engines import LocalEngine
from foretick.execution.jobs import FailedJob
from foretick.tracking.store import open_store


@pytest.mark.integration
@pytest.mark.parametrize("use_fork", [True, False], ids=["fork", "spawn"])
def test_worker_reports_progress_is_replaced_after_a_crash_and_exits_with_its_children(use_fork):
    engine, fractions = LocalEngine(1, job_count=3, use_pool=True, use_fork=use_fork), []
    try:
        engine.submit_job(CrashingJob())
        _, failure = engine.wait_for_result(fractions.append)
        engine.submit_job(ProgressJob())
        _, (worker_pid, is_daemon, child_pid) = engine.wait_for_result(fractions.append)
        child = psutil.Process(child_pid)
    finally:
        engine.close()
    assert isinstance(failure, FailedJob)
    assert "worker died 3 times (exit status 3)" in str(failure.error)
    assert (fractions, is_daemon) == ([0.5], False)
    assert not psutil.pid_exists(worker_pid)
    _, survivors = psutil.wait_procs([child], timeout=2)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in survivors)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_only_a_new_command_process_forks_and_only_before_it_opens_a_store(workspace, monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)
    forking.allow_fork()
    assert not forking.can_fork()
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "numpy")
        forking.allow_fork()
    assert forking.can_fork()
    with open_store():
        assert not forking.can_fork()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_exception_in_a_job_is_reported_with_its_message_and_is_not_retried(capfd):
    with closing(LocalEngine(1, job_count=1, use_pool=True, use_fork=True)) as engine:
        engine.submit_job(RaisingJob())
        _, failure = engine.wait_for_result(lambda fraction: None)
    assert str(failure.error).startswith("RaisingJob raised EOFError: the archive is truncated (worker_jobs.py, line")
    assert capfd.readouterr().err == ""

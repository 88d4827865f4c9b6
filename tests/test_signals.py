"""Signals that arrive where Python would lose the KeyboardInterrupt. Each test signals its own process."""

import importlib
import signal
import sys
import threading
import weakref
from contextlib import suppress

import pytest
from mlflow.entities import ViewType
from sqlalchemy import Engine, event

import foretick
from foretick.models.arima import Arima
from foretick.signals import raise_if_interrupted, trap_keyboard_interrupt
from foretick.tracking.registry import Registry
from foretick.tracking.store import open_store
from foretick.tuning.study import Study

SWEEP_OVERRIDES = ["model.d=1", "model.space.p.high=1", "model.space.q.high=1", "engine.workers=1"]


@pytest.fixture(autouse=True)
def default_handler():
    """A shell starts its background jobs with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def signal_in_finalizer(number=signal.SIGINT):
    weakref.finalize(set(), signal.raise_signal, number)


def signal_and_convert_exception(number=signal.SIGINT):
    """Convert the KeyboardInterrupt to a SystemError, as Numba does."""
    try:
        signal.raise_signal(number)
    except BaseException as error:
        raise SystemError("returned a result with an exception set") from error


def signal_and_swallow_exception(number=signal.SIGINT):
    """Swallow the KeyboardInterrupt, as scikit-learn's MLPRegressor does."""
    with suppress(KeyboardInterrupt):
        signal.raise_signal(number)


def inject_signal(monkeypatch, owner, name, call_number, send_signal):
    """Call `send_signal` just before call number `call_number` of `owner.name`. Return the list of calls."""
    method, calls = getattr(owner, name), []

    def call_method(*arguments):
        calls.append(name)
        if len(calls) == call_number:
            send_signal()
        return method(*arguments)

    monkeypatch.setattr(owner, name, call_method)
    return calls


def list_run_statuses(client):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return sorted(run.info.status for run in client.search_runs(experiments, run_view_type=ViewType.ALL))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_in_finalizer_stops_the_command(cli, client, prices_csv, monkeypatch, number):
    inject_signal(monkeypatch, Study, "record_trial", 2, lambda: signal_in_finalizer(number))
    monkeypatch.setattr(sys, "unraisablehook", sys.__unraisablehook__)
    status, output = cli("sweep", *prices_csv, *SWEEP_OVERRIDES)
    assert (status, output[:8], output.count("\n")) == (128 + number, "Stopped.", 1)
    assert list_run_statuses(client) == ["FINISHED", "FINISHED", "KILLED"]  # two trials and their sweep


@pytest.mark.parametrize("send_signal", [signal_in_finalizer, signal_and_convert_exception])
@pytest.mark.parametrize(("method", "call_number"), [("fit", 1), ("fit", 2), ("forecast", 2)])
def test_interrupt_is_not_recorded_as_a_model_failure(
    client, prices_csv, monkeypatch, send_signal, method, call_number
):
    calls = inject_signal(monkeypatch, Arima, method, call_number, send_signal)
    with pytest.raises(KeyboardInterrupt):
        foretick.sweep(*prices_csv, *SWEEP_OVERRIDES)
    assert (len(calls), list_run_statuses(client)) == (call_number, ["KILLED"])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    sweep = foretick.sweep(*prices_csv, *SWEEP_OVERRIDES)
    assert (sweep.trials["state"].tolist(), sweep.metrics["failed_fits"]) == (["COMPLETE"] * 4, 0)


def test_interrupt_stops_a_multirun_without_a_step_error(cli, client, prices_csv, monkeypatch):
    inject_signal(monkeypatch, Arima, "fit", 1, signal_and_convert_exception)
    status, output = cli("train", "-m", *prices_csv, "model=arima,drift")
    assert (status, "Error" in output, list_run_statuses(client)) == (130, False, [])


@pytest.mark.parametrize(("owner", "method", "version_count"), [(Arima, "fit", 0), (Registry, "register_version", 1)])
def test_interrupted_promotion_sets_no_champion(client, prices_csv, monkeypatch, owner, method, version_count):
    run = foretick.train(*prices_csv)
    inject_signal(monkeypatch, owner, method, 1, signal_and_swallow_exception)
    with pytest.raises(KeyboardInterrupt):
        foretick.promote(run, name="m")
    assert len(client.search_model_versions()) == version_count
    assert not any(entry.aliases for entry in client.search_registered_models())
    assert foretick.promote(run, name="m").changed


def test_interrupt_is_deferred_until_a_write_of_mlflows_client_completes(client, prices_csv, monkeypatch):
    monkeypatch.setattr("foretick.tracking.database.TESTED_REVISIONS", frozenset())

    def send_signal(connection, cursor, statement, *arguments):
        if statement.startswith("INSERT INTO params") and not signalled_statements:
            signalled_statements.append(statement)
            signal.raise_signal(signal.SIGINT)

    signalled_statements = []
    event.listen(Engine, "after_cursor_execute", send_signal)
    try:
        with pytest.raises(KeyboardInterrupt):
            foretick.sweep(*prices_csv, *SWEEP_OVERRIDES)
    finally:
        event.remove(Engine, "after_cursor_execute", send_signal)
    (sweep,) = client.search_runs([client.get_experiment_by_name("foretick").experiment_id])
    assert (sweep.info.status, bool(sweep.data.params)) == ("KILLED", True)


def test_interrupt_rolls_back_a_direct_write_and_closes_its_run(client):
    with pytest.raises(KeyboardInterrupt), open_store() as store:
        run_id = store.start_run("0", "run", {})
        store.connection.execute("BEGIN IMMEDIATE")
        store.connection.execute("INSERT INTO params VALUES ('p', '1', ?)", (run_id,))
        signal.raise_signal(signal.SIGINT)
    run = client.get_run(run_id)
    assert (run.info.status, run.data.params) == ("KILLED", {})


def test_enclosing_import_does_not_defer_an_interrupt(tmp_path, monkeypatch):
    lines = ["import signal", "from foretick.signals import trap_keyboard_interrupt", "with trap_keyboard_interrupt():"]
    (tmp_path / "job.py").write_text(
        "\n".join([*lines, "  signal.raise_signal(signal.SIGINT)", "  open('marker', 'w')"])
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        importlib.import_module("job")
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(("signal_count", "is_imported"), [(1, True), (2, False)])
def test_only_a_second_interrupt_aborts_an_import(tmp_path, monkeypatch, signal_count, is_imported):
    (tmp_path / "slow_library.py").write_text("import signal\n" + "signal.raise_signal(signal.SIGINT)\n" * signal_count)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KeyboardInterrupt), trap_keyboard_interrupt():
        importlib.import_module("slow_library")
    assert bool(sys.modules.pop("slow_library", None)) == is_imported


@pytest.mark.parametrize("import_function", [importlib.import_module, __import__])
@pytest.mark.parametrize(("last_line", "is_imported"), [("import inner_library", True), ("raise ImportError", False)])
def test_deferred_interrupt_is_raised_when_the_outermost_import_ends(
    tmp_path, monkeypatch, import_function, last_line, is_imported
):
    (tmp_path / "inner_library.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")
    (tmp_path / "outer_library.py").write_text(f"import inner_library\n{last_line}")
    monkeypatch.syspath_prepend(tmp_path)
    events = []
    with pytest.raises(KeyboardInterrupt), trap_keyboard_interrupt():
        with suppress(ImportError):
            import_function("outer_library")
        events.append("download")
    assert sys.modules.pop("inner_library")
    assert (events, bool(sys.modules.pop("outer_library", None)), sys.getprofile()) == ([], is_imported, None)


def test_other_threads_and_custom_handlers_are_unaffected():
    events = []

    def run_checkpoint():
        with trap_keyboard_interrupt():
            raise_if_interrupted()
        events.append("thread")

    with pytest.raises(KeyboardInterrupt), trap_keyboard_interrupt():
        signal_in_finalizer()
        (thread := threading.Thread(target=run_checkpoint)).start()
        thread.join()

    signal.signal(signal.SIGINT, lambda number, frame: events.append("handler"))
    with trap_keyboard_interrupt():
        signal.raise_signal(signal.SIGINT)
    assert events == ["thread", "handler"]

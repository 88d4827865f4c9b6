"""MLflow's stock UI in headless Chromium: what it shows, and what the commands do after changes that are made in it.

The tests share one workspace and one `foretick ui`. Each changes only its own experiment and registered names. The
assistant's panel, which MLflow opens on a first visit, stays open, so the table has its minimum width.
"""

import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from browser import launch_chromium, open_page
from processes import find_free_port, start_command, wait_until
from user_models import write_config_directory

import foretick
from foretick.testing import simulated_prices

pytestmark = pytest.mark.integration

TABLE = simulated_prices(460, autocorrelation=0.5)
MARKUP_NAME = "*a* <b>|[c](d) :x: @e www.f.io `g` _h_\\"
IS_UNOBSCURED = """element => {
    const box = element.getClientRects()[0];
    return !!box && [box.left + 2, box.right - 2].every(
        x => element.contains(document.elementFromPoint(x, box.top + box.height / 2)));
}"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def ui(browser, empty_workspace, tmp_path_factory):
    """The server of a workspace whose experiment `foretick` has two sweeps and a train run."""
    from mlflow import MlflowClient

    directory, port = tmp_path_factory.mktemp("ui"), find_free_port()
    shutil.copytree(empty_workspace, directory / "mlruns")
    write_config_directory(directory)
    uri = f"sqlite:///{directory}/mlruns/mlflow.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        shrunk_sweep = sweep_shrunk("foretick", "model.failure_mode=raise", "model.failure_trigger=0.25")
        svr_sweep = foretick.sweep(
            "model=svr", "sweep.trials=8", "sweep.prune=false", "engine.workers=1", data=TABLE[:400]
        )
        foretick.train("model=naive", data=TABLE[:400])
        server = start_command("ui", "--port", port, env={"MLFLOW_HOST": "127.0.0.2"})
        try:
            address = next(match[0] for line in server.stdout if (match := re.search(r"http://127\S+/runs\S+", line)))
            threading.Thread(target=print_lines, args=(server.stdout,), daemon=True).start()
            yield SimpleNamespace(
                address=address,
                root=f"http://127.0.0.1:{port}/#",
                client=MlflowClient(uri, uri),
                shrunk_sweep=shrunk_sweep,
                svr_sweep=svr_sweep,
            )
        finally:
            server.send_signal(signal.SIGTERM)
            assert server.wait(60) == 0
    socket.create_server(("127.0.0.1", port)).close()  # no child still holds the port


@pytest.fixture
def page(browser):
    page = open_page(browser)
    yield page
    page.context.close()


def print_lines(stream):
    """A full pipe would block the server."""
    for line in stream:
        print(line, end="")


def sweep_shrunk(experiment, *overrides):
    space = "model.space.share.low=0", "model.space.share.high=0.5", "sweep.prune=false", "engine.workers=1"
    overrides = "model=shrunk", f"tracking.experiment={experiment}", *space, *overrides
    return foretick.sweep(*overrides, data=TABLE[:400], config_dir="conf")


def promote_naive(name):
    """Promote a new run of the experiment `name` under that name, and record two forecasts."""
    run = foretick.train("model=naive", f"tracking.experiment={name}", data=TABLE[:400])
    foretick.promote(run, name=name)
    for row_count in (400, 401):
        foretick.forecast(name, TABLE[:row_count])
    return run


def list_labels(experiment):
    return sorted(foretick.compare(experiment=experiment).leaderboard["label"])


def get_description(ui, experiment):
    return ui.client.get_experiment_by_name(experiment).tags["mlflow.note.content"]


def open_route(ui, page, route):
    """Load the UI anew, since it keeps cached data when only the URL's fragment changes."""
    page.goto("about:blank")
    page.goto(f"{ui.root}{route}?workflowType=machine_learning")


def open_runs(ui, page, experiment):
    open_route(ui, page, f"/experiments/{ui.client.get_experiment_by_name(experiment).experiment_id}/runs")


def open_run_menu(ui, page, run_id, item):
    open_route(ui, page, f"/experiments/{ui.client.get_run(run_id).info.experiment_id}/runs/{run_id}")
    page.get_by_role("tab", name="Overview").wait_for()
    page.get_by_test_id("overflow-menu-trigger").click()
    page.get_by_role("menuitem", name=item).click()


def submit_dialog(page, button_name):
    page.get_by_role("dialog").get_by_role("button", name=button_name, exact=True).click()


def rename_run(ui, page, run_id, name):
    open_run_menu(ui, page, run_id, "Rename")
    page.get_by_test_id("rename-modal-input").fill(name)
    submit_dialog(page, "Save")
    wait_until(lambda: ui.client.get_run(run_id).info.run_name == name)


def delete_run(ui, page, run_id):
    open_run_menu(ui, page, run_id, "Delete")
    submit_dialog(page, "Delete selected")
    wait_until(lambda: is_deleted(ui, run_id))


def is_deleted(ui, run_id):
    return ui.client.get_run(run_id).info.lifecycle_stage == "deleted"


def choose_registered_model(page, name):
    page.get_by_role("dialog").get_by_role("combobox").click()
    page.locator("[class*=select-item-option-content]").get_by_text(name, exact=True).click()


def set_champion_alias(ui, page, name, version):
    wait_until(lambda: len(ui.client.search_model_versions(f"name = '{name}'")) == version)
    open_route(ui, page, f"/models/{name}/versions/{version}")
    page.locator("button[data-component-id*=modelversionviewaliaseditor]").click()
    page.get_by_role("dialog").get_by_role("combobox").fill("champion")
    page.locator("[class*=select-item-option-content]").filter(has_text="champion").last.click()
    page.get_by_role("dialog").get_by_text("Add/Edit alias").click()  # closes the list of options
    submit_dialog(page, "Save aliases")
    wait_until(lambda: str(ui.client.get_registered_model(name).aliases.get("champion")) == str(version))


def wait_until_unobscured(locator):
    """Wait until both ends of an element are in the window and not clipped. Nothing is scrolled."""
    wait_until(lambda: locator.evaluate(IS_UNOBSCURED))


def find_row(page, text):
    return page.locator(".ag-row").filter(has_text=text)


def test_leader_and_verdict_are_visible_at_first_after_back_and_at_the_plain_address(ui, page):
    first = foretick.compare(experiment="foretick").leaderboard.iloc[0]
    headline = page.locator("p", has_text="leads on validation")

    def check_headline():
        assert f"{first['label']} leads on validation, RMSE {first['val_relative_loss']:.4f} " in headline.inner_text()
        wait_until_unobscured(headline.get_by_role("link", name=first["label"]))
        wait_until_unobscured(headline.get_by_text(first["verdict"].replace("_", " "), exact=True))

    def check_table():
        for sweep in (ui.shrunk_sweep, ui.svr_sweep):
            result = f"val {sweep.metrics['val_relative_rmse']:.4f} in {len(sweep.trials)} trials"
            find_row(page, result).wait_for()
        wait_until_unobscured(page.get_by_role("button", name="val 1.0000 test 1.0000 no better"))
        assert find_row(page, re.compile(r"best |trial \d")).count() == 0

    page.goto(ui.address)
    check_table()
    check_headline()
    assert page.get_by_text("shared view").count() == 0
    find_row(page, "sweep svr").get_by_role("link", name="sweep svr").click()
    page.get_by_text("Of 8 trials, validation selected trial").wait_for()
    page.go_back()
    check_table()
    check_headline()
    page.goto("about:blank")
    page.goto(ui.address.partition("/runs")[0])
    check_headline()


def test_sweep_has_its_winner_and_failed_trial_nested_and_its_models_are_distinct(ui, page):
    page.goto(ui.address)
    find_row(page, "sweep shrunk").locator("[col-id*='Run Name'] button").click()
    for text in ("best shrunk", "(failed) share=0.25"):
        page.locator(".ag-row [col-id*='Run Name']").filter(has_text=text).wait_for()
    page.get_by_role("link", name="Models", exact=True).click()
    page.get_by_role("link", name=re.compile(rf"^trial \d svr \w+ {ui.svr_sweep.trials['run_id'][7][:6]}$")).wait_for()
    page.get_by_role("link", name=re.compile(rf"^best svr \w+ {ui.svr_sweep.run_id[:6]}$")).click()
    page.get_by_placeholder("Search metrics").fill("test_relative_rmse")
    page.get_by_role("row").filter(has_text=repr(ui.svr_sweep.metrics["test_relative_rmse"])[:8]).wait_for()


def test_chart_draws_the_trials_on_numeric_axes(ui, page):
    trials = ui.svr_sweep.trials
    assert "linear" in set(trials["kernel"]), "a linear trial has the unused gamma=scale"
    page.goto(ui.address)
    page.locator("[data-component-id$='metadata_editor.expand_button']").click()
    link = page.locator("p", has_text="Chart the trials").get_by_role("link", name="sweep svr")
    with page.context.expect_page() as new_page:
        link.click()
    page = new_page.value

    charts = page.get_by_test_id("experiment-view-compare-runs-card")

    def find_axis(name):
        label = page.locator(".label", has_text=re.compile(f"^{name}$"))
        return charts.locator(".dimension").filter(has=label).filter(has=page.locator(".tick"))

    def list_ticks(axis_name):
        # The chart is redrawn as its size settles, so the texts are read in one step.
        script = "element => [...element.querySelectorAll('.tick')].map(tick => tick.textContent)"
        return find_axis(axis_name).first.evaluate(script)

    def assert_numeric(axis_name):
        values = [float(text) for text in list_ticks(axis_name)]
        assert values == sorted(set(values))

    def scroll_to_gamma_chart():
        # Only the charts near the window exist, so a chart's index changes as the list scrolls.
        if not find_axis("gamma").count():
            charts.last.evaluate("element => element.scrollIntoView()")
        return find_axis("gamma").count()

    page.get_by_text("8 matching runs").wait_for()
    assert set(list_ticks("kernel")) == set(trials["kernel"])
    assert_numeric("C")
    assert_numeric("val_rmse")
    wait_until(scroll_to_gamma_chart)
    assert_numeric("gamma")


def test_markup_in_a_name_stays_text_in_descriptions(ui, page):
    sweep = sweep_shrunk("markup", {"tracking.run_name": MARKUP_NAME})
    open_runs(ui, page, "markup")
    wait_until_unobscured(page.locator("p", has_text="leads on validation").locator("strong").last)
    assert page.locator("li", has_text="validation").locator("a").text_content() == MARKUP_NAME
    open_route(ui, page, f"/experiments/{ui.client.get_run(sweep.run_id).info.experiment_id}/runs/{sweep.sweep_id}")
    assert page.locator("p", has_text="validation selected").locator("a").text_content() == MARKUP_NAME


def test_trial_registered_with_the_button_forecasts_as_not_gated_and_is_rolled_back(ui, page):
    promote_naive("button")
    trial = ui.client.get_run(sweep_shrunk("button").trials.query("share == 0.5")["run_id"].item())
    open_route(ui, page, f"/experiments/{trial.info.experiment_id}/models/{trial.outputs.model_outputs[0].model_id}")
    page.get_by_role("button", name="Register model").click()
    choose_registered_model(page, "button")
    submit_dialog(page, "Register")
    set_champion_alias(ui, page, "button", 2)

    result, (previous_close, close) = foretick.forecast("button", TABLE[:410]), TABLE["close"][408:410]
    assert result.table["forecast"].item() == pytest.approx(close + 0.5 * (close - previous_close))
    assert "Version 2 is not gated" in result.notes[0]
    assert foretick.history("button")["verdict"].iloc[-1] == "not gated"
    assert foretick.rollback("button").version == 1
    assert foretick.forecast("button", TABLE[:410]).table["forecast"].item() == pytest.approx(close)


def test_monitoring_history_follows_a_copy_and_a_rename(ui, page):
    promote_naive("original")
    open_route(ui, page, "/models/original/versions/1")
    page.get_by_role("button", name="Promote model").click()
    choose_registered_model(page, "Create New Model")
    page.get_by_placeholder("Input a model name").fill("copy")
    submit_dialog(page, "Promote")
    set_champion_alias(ui, page, "copy", 1)
    ui.client.rename_registered_model("original", "renamed")  # the UI has no control for this

    assert [foretick.monitor(name, TABLE).scored for name in ("copy", "renamed")] == [2, 2]
    foretick.forecast("renamed", TABLE[:402])
    assert foretick.monitor("renamed", TABLE).scored == 3


def test_compare_and_the_description_follow_renames_and_deletions(ui, page, cli):
    first, second = (sweep_shrunk("edits", f"seed={seed}") for seed in (0, 1))
    foretick.train("model=naive", "tracking.experiment=edits", data=TABLE[:400])
    rename_run(ui, page, first.run_id, winner_name := f"{ui.client.get_run(first.run_id).info.run_name} v2")
    rename_run(ui, page, second.sweep_id, "mine")
    assert list_labels("edits") == [winner_name, "mine", "naive"]

    open_runs(ui, page, "edits")
    find_row(page, "mine").locator(".ag-checkbox-input").click()
    page.get_by_test_id("runs-delete-button").click()
    submit_dialog(page, "Delete selected and children")
    wait_until(lambda: is_deleted(ui, second.sweep_id) and is_deleted(ui, second.run_id))
    delete_run(ui, page, first.run_id)
    wait_until(lambda: "[naive]" in get_description(ui, "edits").splitlines()[0])  # updated by `foretick ui`
    assert list_labels("edits") == ["naive"]
    exit_status, output = cli("compare", first.sweep_id[:8])
    assert exit_status == 1 and "the winner of this sweep was deleted" in output and first.run_id[:8] not in output

    open_runs(ui, page, "edits")
    page.get_by_role("combobox", name=re.compile("^State")).click()
    page.get_by_role("option", name="Deleted").click()
    find_row(page, winner_name).locator(".ag-checkbox-input").click()
    page.get_by_role("button", name="Restore", exact=True).click()
    submit_dialog(page, "Restore")
    wait_until(lambda: not is_deleted(ui, first.run_id))
    assert list_labels("edits") == [winner_name, "naive"]


def test_commands_work_after_gc_purges_the_default_experiment_and_a_champions_backtest(ui, page):
    run = promote_naive("purged")
    delete_run(ui, page, run.run_id)
    open_route(ui, page, "/experiments")
    page.get_by_role("row").filter(has_text="Default").get_by_role("checkbox").click()
    page.get_by_test_id("delete-experiments-button").click()
    submit_dialog(page, "Delete")
    wait_until(lambda: ui.client.get_experiment("0").lifecycle_stage == "deleted")
    uri = ui.client.tracking_uri
    command = [sys.executable, "-m", "mlflow", "gc", "--backend-store-uri", uri, "--tracking-uri", uri]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert run.run_id in output and ui.client.get_experiment_by_name("Default") is None

    assert foretick.refit("purged", TABLE, force=True).version == 2
    assert foretick.forecast("purged", TABLE).table["forecast"].item() == pytest.approx(TABLE["close"].iloc[-1])
    assert foretick.train("model=drift", "tracking.experiment=purged", data=TABLE).run_id in get_description(
        ui, "purged"
    )

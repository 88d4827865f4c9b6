import pytest

import foretick
from foretick.testing import simulated_prices


def list_file_names(directory):
    return {file.relative_to(directory).as_posix() for file in directory.rglob("[!.]*") if file.is_file()}


def test_second_run_removes_stale_files_and_preserves_user_files(workspace):
    bars, output_directory = simulated_prices(), workspace / "results"
    diagnosis = foretick.diagnose(data=bars, output_dir=output_directory)
    foretick.sweep("sweep.trials=3", data=bars, output_dir=output_directory)
    (output_directory / "thesis.tex").write_text("user content")
    (output_directory / "coefficients.csv").write_text("edited")
    naive = foretick.train(data=bars, model="naive", output_dir=output_directory)
    assert list_file_names(output_directory) == {*naive.files, *diagnosis.files, "thesis.tex", "coefficients.csv"}


def test_second_comparison_removes_stale_figures_and_tables(workspace):
    bars, output_directory = simulated_prices(), workspace / "results"
    runs = [foretick.train(data=bars, model=model) for model in ("naive", "drift")]
    foretick.compare(*runs, output_dir=output_directory)
    second_comparison = foretick.compare(
        foretick.train(data=bars, model="ewma", target="volatility"), output_dir=output_directory
    )
    assert list_file_names(output_directory) == set(second_comparison.files)
    assert len(list((output_directory / "figures").iterdir())) == 1


@pytest.mark.parametrize(("command", "name"), [("diagnose", "prices.csv"), ("train", "data.parquet")])
def test_output_never_overwrites_user_price_file(cli, workspace, client, command, name):
    bars = simulated_prices().assign(remark="user content")
    (bars.to_csv if name.endswith("csv") else bars.to_parquet)(name)
    original_content = (workspace / name).read_bytes()
    status, output = cli(command, "data=file", f"data.path={name}", "data.start=2010-06-01", "output_dir=.")
    assert (status, f"would replace {name}" in output) == (1, True)
    assert (workspace / name).read_bytes() == original_content
    assert client.get_experiment_by_name("foretick") is None


def test_conflicting_user_file_is_renamed_and_input_file_is_protected(workspace):
    (workspace / "forecasts.csv").write_text("user content")
    for _ in range(2):
        foretick.train(data=simulated_prices(), model="naive", output_dir=".")
    assert [file.read_text() for file in workspace.glob("*.kept-*")] == ["user content"]
    with pytest.raises(foretick.ForetickError, match=r"would replace data\.parquet"):
        foretick.train("data.start=2010-06-01", data="data.parquet", output_dir=".")

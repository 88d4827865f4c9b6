"""Run the manual's commands and snippets as written, and check its links and reference tables."""

import dataclasses
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import yaml
from simulated_panel import simulate_panel
from yahoo_replies import make_chart_reply

import foretick
from foretick.testing import simulated_prices

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
MARKDOWN_FILES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/**/*.md")])
# The optional first group is a "`path`:" line, which marks the block as the content of that file.
CODE_BLOCK_PATTERN = re.compile(r"(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
SERVER_COMMANDS = ("ui", "serve")
INTERNAL_RESULT_FIELDS = {("Comparison", "summary"), ("Move", "done")}


def read_page(relative_path):
    return (REPOSITORY_ROOT / relative_path).read_text()


def run_code_blocks(markdown, cli):
    """Run or write each code block in order. Return the commands' output and the Python blocks' namespace."""
    outputs, namespace = [], {}
    for file_name, language, code in CODE_BLOCK_PATTERN.findall(markdown):
        if file_name:
            Path(file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(file_name).write_text(code)
        elif language == "python":
            exec(code, namespace)
        elif language == "bash":
            for arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                if arguments[:1] == ["foretick"] and arguments[1] not in SERVER_COMMANDS:
                    exit_status, output = cli(*arguments[1:])
                    assert exit_status == 0, output
                    outputs.append(output)
    return "".join(outputs), namespace


def normalize_output(text):
    """Remove run ids, which differ between runs, and numbers, whose last digits differ between machines."""
    return " ".join(re.sub(r"\b[0-9a-f]{8}\b|-?\d[\d,.]*", "", text).split())


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", path.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.integration
def test_tutorial_promotes_and_forecasts(cli, workspace, offline, yahoo):
    days = pd.bdate_range("2020-01-02", "2021-06-30")
    yahoo.reply = make_chart_reply(days=days, closes=simulated_prices(len(days))["close"].to_numpy())
    output, namespace = run_code_blocks(read_page("docs/tutorial.md"), cli)
    assert "aapl version 1 is the champion" in output
    assert pd.read_csv("next.csv")["date"].tolist() == ["2021-07-01"]
    assert namespace["run"].horizon == 5


@pytest.mark.integration
def test_ranking_tutorial_lists_every_ticker(cli, workspace, offline, yahoo):
    page = read_page("docs/ranking-tutorial.md")
    tickers = re.search(r"symbol: \[(.*)\]", page)[1].split(", ")
    table = simulate_panel(len(tickers), 700, signal=0.2, start="2015-01-02")
    closes = table.pivot(index="date", columns="symbol", values="close").set_axis(tickers, axis="columns")

    def make_reply(url):
        ticker = url.rpartition("/")[2]
        return make_chart_reply(days=closes.index, closes=closes.get(ticker, closes[tickers[0]]).to_numpy())

    yahoo.reply = make_reply
    output, _ = run_code_blocks(page, cli)
    assert "large-caps version 1 is the champion" in output
    assert "survivorship bias" in output
    ranked = pd.read_csv("ranked.csv").set_index("symbol")
    assert sorted(ranked.index) == sorted(tickers)
    # The planted signal is a reversal, so the week's losers lead the list.
    assert ranked["rank"].corr(closes.pct_change(5).iloc[-1], method="spearman") > 0.3


@pytest.mark.integration
def test_custom_model_example_sweeps_and_passes_conformance_suite(cli, workspace):
    output, _ = run_code_blocks(read_page("docs/own-model.md"), cli)
    assert "momentum on SP500" in output
    assert "second=momentum" in output


@pytest.mark.integration
def test_trading_example_simulates_a_run_and_a_sweep(cli, workspace):
    output, _ = run_code_blocks(read_page("docs/trading.md"), cli)
    assert "Deflation counts 7 trials" in output
    assert "Trading SP500" in output


@pytest.mark.integration
def test_python_api_example_promotes_and_forecasts(cli, workspace, capsys):
    _, namespace = run_code_blocks(read_page("docs/python.md"), cli)
    assert len(namespace["best"].trials) == 4
    assert "forecast" in capsys.readouterr().out


@pytest.mark.integration
def test_readme_matches_demo_output_and_its_commands_run(cli, workspace):
    readme = read_page("README.md")
    demo_recipe = re.search(r"^demo:.*\n((?:\t.*\n)+)", read_page("Makefile"), re.MULTILINE)[1]
    demo_output, _ = run_code_blocks(f"```bash\n{demo_recipe.replace('$(BIN)/', '')}```", cli)
    expected_output = re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1]
    for line in expected_output.splitlines():
        assert line.strip() == "..." or normalize_output(line) in normalize_output(demo_output)
    simulated_prices().to_csv("prices.csv", index=False)
    assert "Verdict" in run_code_blocks(readme, cli)[0]


@pytest.mark.parametrize("page", MARKDOWN_FILES, ids=lambda page: str(page.relative_to(REPOSITORY_ROOT)))
def test_relative_links_and_anchors_resolve(page):
    for relative_path, anchor in RELATIVE_LINK_PATTERN.findall(page.read_text()):
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), relative_path
        if anchor:
            assert anchor in list_anchors(target), relative_path


def test_documented_test_and_benchmark_paths_exist():
    for page in MARKDOWN_FILES:
        for command in re.findall(r"`((?:python|pytest) [^`]*)`", page.read_text()):
            for path in re.findall(r"\b(?:tests|benchmarks)/\S+\.py", command):
                assert (REPOSITORY_ROOT / path).exists(), (page, path)


def test_configuration_page_lists_every_key():
    page = read_page("docs/configuration.md")
    for command in ("train", "sweep"):
        config = yaml.safe_load(read_page(f"conf/{command}.yaml"))
        del config["defaults"]
        for key, value in config.items():
            dotted_keys = [f"{key}.{subkey}" for subkey in value] if isinstance(value, dict) else [key]
            assert [dotted_key for dotted_key in dotted_keys if f"`{dotted_key}`" not in page] == []


def test_python_page_lists_every_result_field():
    results_text = read_page("docs/python.md").partition("\n## Results\n")[2]
    for section in results_text.split("\n### ")[1:]:
        for class_name in section.partition("\n")[0].split(" and "):
            for field in dataclasses.fields(getattr(foretick, class_name)):
                if not field.name.startswith("_") and (class_name, field.name) not in INTERNAL_RESULT_FIELDS:
                    assert re.search(rf"`{field.name}[`.]", section), (class_name, field.name)

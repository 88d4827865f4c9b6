import io
import json
import re

import pandas as pd
import pytest
from scored_run_factory import make_scored_run

from foretick.comparison.grouping import group_comparable_runs
from foretick.comparison.ranking import rank_group
from foretick.comparison.summary import ComparisonSummary, GroupSummary
from foretick.evaluation.objectives import OBJECTIVES
from foretick.reporting.comparison import html_report
from foretick.reporting.comparison.html_report import render_report_files
from foretick.reporting.comparison.text import collect_cautions
from foretick.reporting.figures.comparison_figures import make_comparison_charts
from foretick.reporting.figures.plotly_backend import make_plotly_figure
from foretick.reporting.objective_wording import WORDING
from foretick.reporting.table_formats import FormattedTable, format_latex, format_markdown

MARKUP_NAME, MARKUP_SYMBOL = "=</script><b>x</b> $a_1$", "../M&M|<i>"


def render_files(*runs, unscored=None):
    groups = [GroupSummary(number, rank_group(group), 7) for number, group in enumerate(group_comparable_runs(runs), 1)]
    return render_report_files(ComparisonSummary(groups, unscored or {}))


def test_shorter_validation_span_of_one_run_is_a_caution():
    long_run, short_run = make_scored_run("long", noise=1), make_scored_run("short", noise=1, rows=slice(75, 400))
    (caution,) = collect_cautions(rank_group(*group_comparable_runs([long_run, short_run])))
    assert caution.startswith("The runs share 25% of the longest validation span")
    assert not collect_cautions(rank_group(*group_comparable_runs([long_run, make_scored_run("equal", noise=1)])))


@pytest.fixture(scope="module")
def files():
    overrides = {"task_fields": {"symbol": MARKUP_SYMBOL}}
    return render_files(
        make_scored_run(MARKUP_NAME, skill=0.5, trial_count=40, **overrides),
        make_scored_run("external", noise=1, audited=False, **overrides),
    )


def test_report_orders_verdict_then_cautions_then_tables(files):
    page = files["report.html"].decode()
    phrases = ["is better than the naive forecast. external is worse.", "7 runs have looked", "not audited"]
    phrases += ["Probable leak", "Leaderboard", "Forecasts and actuals", "Residual checks", "chosen from 40 trials"]
    offsets = [page.index(phrase) for phrase in phrases]
    assert offsets == sorted(offsets)


def test_user_text_is_escaped_in_every_file(files):
    page = files["report.html"].decode().partition("<script>")[0]
    assert not re.search("<b>|<i>|=</script>", page)
    chart = json.loads(re.search(r'<script type="application/json">(.*?)</script>', page)[1])
    assert chart["data"][0]["name"] == "=&lt;/script&gt;&lt;b&gt;x&lt;/b&gt; $a_1$"
    assert pd.read_csv(io.BytesIO(files["leaderboard.csv"]))["label"][0] == f"'{MARKUP_NAME}"
    assert r"\$a\_1\$" in files["tables/leaderboard.tex"].decode()
    assert all(re.fullmatch(r"([\w-]+/)*\w+\.\w+", name) for name in files)


def test_figures_are_pdfs_without_type_3_fonts(files):
    figures = {name.rpartition("/")[2]: content for name, content in files.items() if name.startswith("figures/")}
    assert {"forecasts.pdf", "predicted.pdf", "cumulative_loss.pdf", "pairwise.pdf", "residual_qq.pdf"} < set(figures)
    assert all(content.startswith(b"%PDF") and b"/Type3" not in content for content in figures.values())


def test_many_single_run_groups_share_one_table_and_one_chart():
    files = render_files(
        *(
            make_scored_run(str(index), noise=0.1, name="arima", task_fields={"symbol": f"S{index}"})
            for index in range(30)
        )
    )
    assert files["report.html"].count(b'class="chart"') == 1
    assert files["tables/alone.md"].decode().count("| arima |") == 30
    assert pd.read_csv(io.BytesIO(files["symbols.csv"]))["symbols"].tolist() == [30]


def test_markdown_and_latex_escape_special_characters():
    table = FormattedTable("50% of ^GSPC", ["Run", "Test"], [["[a]|b\n\\input{x}", "-0.5"]], [False, True])
    assert r"| \[a\]\|b \\input{x} | -0.5 |" in format_markdown(table)
    assert r"{[}a{]}\textbar{}b \textbackslash{}input\{x\} & $-$0.5 \\" in format_latex(table)
    assert r"\caption{50\% of \textasciicircum{}GSPC}" in format_latex(table)


def test_table_and_figure_file_names_are_stable(files):
    tables = ("leaderboard", "accuracy", "pairwise", "residuals", "settings")
    figures = ("forecasts", "predicted", "changes", "cumulative_loss", "pairwise", "residual_qq", "residual_acf")
    assert set(files) == {
        *("report.html", "leaderboard.csv", "pairwise.csv"),
        *(f"tables/{stem}.{extension}" for stem in tables for extension in ("md", "tex")),
        *(f"figures/1-M-M-i-close-h1/{stem}.pdf" for stem in figures),
    }


def test_template_renders_every_multi_group_branch(monkeypatch):
    """The template uses StrictUndefined, so rendering a branch checks its names. `files` covers a single group."""
    monkeypatch.setattr(html_report, "MAX_CHARTED_GROUPS", 1)
    monkeypatch.setattr(html_report, "MAX_GROUPS_WITH_FIGURE_FILES", 0)
    runs = [
        make_scored_run("hybrid", skill=0.05, component_models=("arima",)),
        make_scored_run("arima", noise=0.1),
        make_scored_run("arima", noise=0.1, task_fields={"symbol": "OTHER"}, cautions=("Check the data.",)),
        make_scored_run("arima", noise=0.1, task_fields={"symbol": "OTHER", "target": "return"}),
    ]
    page = render_files(*runs, unscored={"0123456789": "it did not finish"})["report.html"].decode()
    expected_phrases = [
        "<title>foretick: 3 groups of runs</title>",
        "<h1>Across 2 symbols, close, 1 bar ahead</h1>",
        "<h2>Of 4 runs, each tested on its own symbol, 1 is significantly better than the baseline.",
        '<a href="#group-2">2. OTHER close, 1 bar ahead</a>: arima is',
        "The run 01234567 is set apart: it did not finish.",
        "<h3>Across symbols</h3>",
        "Validation chose hybrid: its test RMSE is 0.9500 times the naive one",
        "<h3>Hybrids against their parts</h3>",
        "Only the first 0 groups have their figures as files too.",
        "Set apart from the runs above: the target is return, not close.",
        "arima: Check the data.",
        "Only the first 1 groups have figures.",
    ]
    assert [phrase for phrase in expected_phrases if phrase not in page] == []
    assert "the symbol is OTHER" not in page


def test_baseline_is_a_row_of_the_tables_but_not_of_the_csv_file(files):
    table = make_scored_run("naive").table[100:]
    rmse = ((table["actual"] - table["baseline"]) ** 2).mean() ** 0.5
    assert re.search(r"\| baseline \(naive\) \|  \|  \| 1.0000 \| 1.0000 \|", files["tables/leaderboard.md"].decode())
    assert re.search(rf"\| baseline \(naive\) \|.* {rmse:#.5g} \|", files["tables/accuracy.md"].decode())
    assert len(pd.read_csv(io.BytesIO(files["leaderboard.csv"]))) == 2


@pytest.mark.filterwarnings("error")
def test_long_name_is_shortened_in_figures_and_tables_and_complete_in_csv_files():
    name = "W" * 250
    files = render_files(make_scored_run("a", skill=0.1, name=name), make_scored_run("b", noise=0.1))
    assert name not in files["tables/accuracy.tex"].decode()
    assert f"is short for {name}." in files["report.html"].decode()
    assert pd.read_csv(io.BytesIO(files["leaderboard.csv"]))["label"][0] == name
    assert pd.read_csv(io.BytesIO(files["pairwise.csv"]))["first"][0] == name


def test_winner_that_equals_the_baseline_is_said_to():
    (group,) = group_comparable_runs([make_scored_run("a", trial_count=9), make_scored_run("naive")])
    assert collect_cautions(rank_group(group)) == ["a is the same as the naive forecast."]


def test_figures_explain_their_axes_and_colors():
    (group,) = group_comparable_runs([make_scored_run("a", skill=0.1), make_scored_run("b", noise=0.1)])
    charts = make_comparison_charts(rank_group(group))
    assert charts["cumulative_loss"].y_label == "cumulative squared error\nminus the baseline's"
    assert abs(charts["residual_qq"].traces[0].y.std() - 1) < 1e-9
    assert "standardised" in charts["residual_qq"].y_label
    key_names = [trace["name"] for trace in make_plotly_figure(charts["pairwise"])["data"][1:]]
    assert len(key_names) == 4
    assert key_names[0].startswith("row's loss is lower")


def test_every_objective_has_wording():
    assert set(WORDING) == set(OBJECTIVES)

"""Run the examples of docs/models/rankers.md."""

import re
import shlex

import pandas as pd
import pytest
from panel_factory import make_panel
from simulated_panel import simulate_panel
from test_docs import CODE_BLOCK_PATTERN, read_page, run_code_blocks

from foretick.models.ranking.ridge import Ridge

PAGE = read_page("docs/models/rankers.md")


def test_page_lists_every_feature():
    (model := Ridge()).select_features(make_panel(2, 2))
    assert f"has {len(model.feature_names)} features" in PAGE
    assert [name for name in model.feature_names if f"`{name.rstrip('_0123456789')}`" not in PAGE] == []


@pytest.mark.integration
def test_commands_and_custom_rankers_run(cli, workspace):
    simulate_panel(20, 150, signal=0.1).to_parquet("market.parquet")
    for command in re.findall(r"^    foretick (.*)", CODE_BLOCK_PATTERN.sub("", PAGE), re.MULTILINE):
        exit_status, output = cli(*shlex.split(command))
        assert exit_status == 0, output
    assert (
        "drawdown on market" in run_code_blocks(PAGE.replace("model=drawdown", "model=drawdown output_dir=out"), cli)[0]
    )
    assert "worst_drawdown" in pd.read_csv("out/feature_importances.csv")["feature"].tolist()

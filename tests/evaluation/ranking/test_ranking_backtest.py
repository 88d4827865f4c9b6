from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from simulated_panel import simulate_panel

from foretick.data.panel import Panel
from foretick.errors import FitError, LookAheadError
from foretick.evaluation.ranking.analysis import compute_decay
from foretick.evaluation.ranking.backtest import count_scored_origins, run_ranking_backtest
from foretick.evaluation.splits import Spans, plan_spans
from foretick.models.ranking.base import Ranker

TABLE = simulate_panel(20, 160, listings=0.2, delistings=0.2, suspensions=0.02).assign(member=True)
PANEL = Panel.from_table(TABLE)
SPANS = Spans(training=80, validation=40, test=40, horizon=3, refit_every=15)


@dataclass
class FeatureRanker(Ranker):
    """Its score is one feature. It records the last date of each fit, and the last origin whose label the fit knew."""

    feature: object

    def __post_init__(self):
        self.fits = []

    def fit(self, past, horizon):
        labelled_rows = np.flatnonzero(np.isfinite(past.compute_labels(horizon)).any(axis=1))
        self.fits.append((past.dates[-1], past.dates[labelled_rows[-1]]))

    def score(self, panel, origins):
        return np.nan_to_num(panel.derive_array(self.feature.__name__, self.feature)[origins])

    def state(self):
        return {}

    def restore(self, state):
        pass


def compute_past_return(panel):
    return pd.DataFrame(panel.columns["close"]).pct_change(10).to_numpy()


def compute_next_return(panel):
    return pd.DataFrame(panel.columns["close"]).pct_change().shift(-1).to_numpy()


def compute_whole_sample_z_score(panel):
    close = pd.DataFrame(panel.columns["close"])
    return ((close - close.mean()) / close.std()).to_numpy()


def compute_survival(panel):
    return compute_past_return(panel) * np.where(panel.members[-1], 2, 1)


def test_labels_match_pandas_and_end_within_their_span():
    table = run_ranking_backtest(FeatureRanker(compute_past_return), PANEL, SPANS).table
    close = TABLE.pivot(index="date", columns="symbol", values="close")
    for split, start, stop in (("validation", 80, 120), ("test", 120, 160)):
        span_close = close.iloc[:stop]
        expected = (span_close.ffill().shift(-4) / span_close.shift(-1) - 1).stack()
        rows = table[table["split"] == split].set_index(["origin", "symbol"])
        assert rows.index.get_level_values("origin").unique().tolist() == close.index[start - 1 : stop - 1].tolist()
        np.testing.assert_allclose(rows["actual"], expected.reindex(rows.index))


def test_each_fit_ends_at_its_first_origin_and_sees_only_finished_labels():
    result = run_ranking_backtest(FeatureRanker(compute_past_return), PANEL, SPANS)
    origins = [79, 94, 109, 119, 134, 149]
    assert result.model.fits == [(PANEL.dates[origin], PANEL.dates[origin - 4]) for origin in origins]
    assert result.fitted_at == 149
    assert (result.daily["split"] == "test").sum() == count_scored_origins(PANEL, SPANS, "test") == 37


def test_validation_scores_do_not_depend_on_the_test_span():
    whole, trial = (
        run_ranking_backtest(FeatureRanker(compute_past_return), panel, SPANS).daily
        for panel in (PANEL, PANEL.truncate_at(119))
    )
    pd.testing.assert_frame_equal(whole[whole["split"] == "validation"], trial)


@pytest.mark.parametrize("feature", [compute_next_return, compute_whole_sample_z_score, compute_survival])
def test_audit_catches_a_feature_that_peeks(feature):
    with pytest.raises(LookAheadError, match="FeatureRanker's scores from 2010"):
        run_ranking_backtest(FeatureRanker(feature), PANEL, SPANS)


def test_member_without_a_finite_score_is_an_error():
    class NanRanker(FeatureRanker):
        def score(self, panel, origins):
            return np.full((len(origins), len(panel.symbols)), np.nan)

    with pytest.raises(FitError, match="NanRanker scored nan for S00"):
        run_ranking_backtest(NanRanker(compute_past_return), PANEL, SPANS)


def test_decay_at_the_runs_horizon_is_its_test_rank_ic():
    result = run_ranking_backtest(FeatureRanker(compute_past_return), PANEL, SPANS)
    decay = compute_decay(result.table, PANEL, SPANS.horizon).set_index("horizon")
    assert decay.index.tolist() == [1, 2, 3, 5, 10, 20]
    assert decay["rank_ic"][3] == pytest.approx(result.daily.query("split == 'test'")["rank_ic"].mean())


@pytest.mark.parametrize(("stride", "refit_every"), [(1, 252), (5, 52), (21, 12)])
def test_panel_is_refitted_yearly_and_each_span_is_a_fifth(stride, refit_every):
    table = simulate_panel(5, 2100).assign(member=True)
    panel = Panel.from_table(table[table["date"].isin(table["date"].unique()[::stride])])
    spans = plan_spans(panel)
    assert (spans.refit_every, spans.validation_refit_every) == (refit_every, None)
    assert spans.test == spans.validation == len(panel) // 5


class MeanLabelRanker(FeatureRanker):
    """Its score is the symbol's mean of `feature` in the training panel."""

    def fit(self, past, horizon):
        values = pd.DataFrame(past.derive_array("labels", self.feature), columns=past.symbols)
        self.means = values.mean()

    def score(self, panel, origins):
        return np.tile(self.means.reindex(panel.symbols).fillna(0), (len(origins), 1))


def test_audit_catches_a_fit_that_reads_later_rows_through_derive_array():
    run_ranking_backtest(MeanLabelRanker(compute_past_return), Panel.from_table(TABLE), SPANS)
    with pytest.raises(LookAheadError, match="MeanLabelRanker's fit at 2010-06-18 changes"):
        run_ranking_backtest(MeanLabelRanker(lambda panel: panel.compute_labels(3)), Panel.from_table(TABLE), SPANS)


def test_audit_does_not_take_an_unseeded_fit_for_look_ahead():
    class UnseededRanker(MeanLabelRanker):
        def fit(self, past, horizon):
            self.means = pd.Series(np.random.default_rng().random(len(past.symbols)), past.symbols)

    assert run_ranking_backtest(UnseededRanker(None), PANEL, SPANS).fitted_at == 149

import numpy as np
import pandas as pd

from foretick.data.panel import Panel

NAN = np.nan


def make_panel():
    """B is suspended on the third date and delisted after the fourth. C lists on the fourth."""
    closes = {"A": [10, 11, 22, 33, 66], "B": [5, 4, NAN, 2, NAN], "C": [NAN, NAN, NAN, 7, 14]}
    wide = pd.DataFrame(closes, pd.bdate_range("2020-01-06", periods=5, name="date"))
    table = wide.melt(var_name="symbol", value_name="close", ignore_index=False).dropna().reset_index()
    return Panel.from_table(table.assign(member=table["close"] != 11, size=table["close"]), ["size"])


def test_table_is_pivoted_with_lagged_features():
    panel = make_panel()
    assert panel.symbols == ("A", "B", "C")
    assert panel.members.T.tolist() == [[1, 0, 1, 1, 1], [1, 1, 0, 1, 0], [0, 0, 0, 1, 1]]
    np.testing.assert_array_equal(panel.features["size"][:, 0], [NAN, 10, 11, 22, 33])


def test_label_starts_at_the_next_close_and_ends_at_the_last_known_close():
    expected = [[1, 0.5, 1, NAN, NAN], [0, NAN, 0, NAN, NAN], [NAN, NAN, 1, NAN, NAN]]
    np.testing.assert_allclose(make_panel().compute_labels(1).T, expected)
    np.testing.assert_allclose(make_panel().compute_labels(2)[:2, :2], [[2, -0.5], [2, NAN]])
    assert np.isnan(make_panel().compute_labels(9)).all()


def test_views_share_a_derived_array_and_a_truncated_panel_does_not():
    panel = make_panel()
    view = panel[1:][1:3]
    assert view.derive_array("rows", lambda root: np.arange(len(root))).tolist() == [2, 3]
    assert panel.has_derived_array("rows")
    truncated = panel.truncate_at(2)
    assert (len(truncated), truncated.symbols) == (3, ("A", "B"))
    assert not truncated.has_derived_array("rows")

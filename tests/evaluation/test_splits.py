import pytest

from foretick.data.targets import Target
from foretick.errors import ConfigError, DataError
from foretick.evaluation.splits import plan_spans
from foretick.testing import simulated_prices


def make_bars(size):
    return Target().make_bars(simulated_prices(size))


@pytest.mark.parametrize(("size", "span_length", "refit_every"), [(108, 21, 1), (500, 100, 8), (660, 132, 11)])
def test_default_spans_of_a_short_history_are_one_fifth_of_the_bars(size, span_length, refit_every):
    spans = plan_spans(make_bars(size))
    assert (spans.training, spans.validation, spans.test, spans.refit_every) == (
        size - 2 * span_length,
        span_length,
        span_length,
        refit_every,
    )


@pytest.mark.parametrize(
    ("size", "expected"), [(1000, (400, 400, 200)), (1500, (624, 624, 252)), (2571, (1311, 1008, 252))]
)
def test_default_validation_span_grows_with_the_history_and_keeps_twelve_fits(size, expected):
    spans = plan_spans(make_bars(size))
    assert (spans.training, spans.validation, spans.test) == expected
    assert len(list(spans.iterate_blocks("validation"))) in (12, 13)  # a remainder is one more block
    assert spans.refit_every == spans.test // 12
    assert {len(block.origins) for block in list(spans.iterate_blocks("test"))[:-1]} == {spans.refit_every}


def test_explicit_settings_and_a_fixed_origin_override_the_long_validation_defaults():
    bars = make_bars(2571)
    assert plan_spans(bars, mode="fixed").validation == 252
    assert len(list(plan_spans(bars, refit_every=21).iterate_blocks("validation"))) == 48
    assert plan_spans(bars, validation=1008, refit_every=21, validation_refit_every=84) == plan_spans(bars)
    assert plan_spans(bars, validation=252) == plan_spans(bars, extend_validation=False)
    with pytest.raises(ConfigError, match=r"backtest\.validation_refit_every=0 must be 1 or more"):
        plan_spans(bars, validation_refit_every=0)


def test_span_accepts_bar_count_fraction_or_start_date():
    bars = make_bars(200)
    for test, validation in [(50, 30), (0.25, 0.15), (bars.format_date_at(150), bars.format_date_at(120))]:
        spans = plan_spans(bars, test=test, validation=validation)
        assert (spans.training, spans.validation, spans.test) == (120, 30, 50)


def test_origin_belongs_to_span_only_if_all_its_targets_do():
    spans = plan_spans(make_bars(100), horizon=5, test=20, validation=20, refit_every=7)
    validation, test = (
        [block.origins.tolist() for block in spans.iterate_blocks(split)] for split in ("validation", "test")
    )
    assert validation == [list(range(59, 66)), list(range(66, 73)), [73, 74]]
    assert (test[0][0], test[-1][-1]) == (79, 94)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test": 90}, "leave 0 to train on"),
        ({"test": 1.5}, "fraction between 0 and 1"),
        ({"test": "2031-01-01"}, "is after 2010-05-21"),
        ({"test": "last year"}, "YYYY-MM-DD"),
        ({"validation": 0}, "has 0 bars"),
        ({"horizon": 30}, "horizon=30 needs 30"),
        ({"horizon": 0}, "1 or more"),
        ({"window": 3}, "too short"),
        ({"mode": "fixed", "horizon": 2}, "no effect"),
    ],
)
def test_invalid_span_settings_raise_config_error(settings, message):
    with pytest.raises(ConfigError, match=message):
        plan_spans(make_bars(100), **settings)


def test_short_or_constant_series_raises_data_error():
    with pytest.raises(DataError, match="only 12 bars"):
        plan_spans(make_bars(12))
    with pytest.raises(DataError, match="constant"):
        plan_spans(Target().make_bars(simulated_prices(300).assign(close=5.0)))


@pytest.mark.parametrize("split", ["test", "validation"])
def test_bar_count_that_is_a_year_of_the_data_is_ambiguous(split):
    bars = make_bars(4000)  # 2010 to 2025
    with pytest.raises(ConfigError, match=f"backtest.{split}=2023-01-01 .* backtest.{split}=2023bars"):
        plan_spans(bars, **{split: 2023})
    assert getattr(plan_spans(bars, **{split: "2023bars"}), split) == 2023
    assert getattr(plan_spans(bars, **{split: 2000}), split) == 2000

import hydra
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from user_models import write_config_directory

import foretick
from foretick.config.compose import compose_config, expand_config_multirun, model_spec
from foretick.config.override_parser import parse_overrides
from foretick.config.settings import load_settings
from foretick.errors import ConfigError
from foretick.models.specs import build_model
from foretick.testing import simulated_prices
from foretick.workflows.run_experiment import plan_multirun
from foretick.workflows.sweep import make_search_options
from foretick.workflows.train import check_train


def compose_values(*overrides, config_dir=None):
    return compose_config("train", parse_overrides(overrides), config_dir).values


@pytest.mark.parametrize("text", ["000001", "600519", "^GSPC", "EURUSD=X", "BRK-B", "ON", "M&M.NS", "NAN", "1e5"])
def test_tickers_are_parsed_verbatim(text):
    assert compose_values("data=yahoo", f"data.symbol={text}")["data"]["symbol"] == text
    assert compose_values("data=yahoo", f"data.symbol=[{text},'{text}x']")["data"]["symbol"] == [text, f"{text}x"]


@pytest.mark.parametrize("text", ["~/x.csv", "数据/平安.csv", "a (1), b.csv", r"C:\d\a.csv", "${oc.env:HOME}.csv"])
def test_paths_are_parsed_verbatim(text):
    assert compose_values("data=file", f"data.path={text}")["data"]["path"] == text


@pytest.mark.parametrize(("yaml_text", "parsed"), [("000010", "8"), ("ON", "True"), ("600519", "600519")])
def test_ticker_parsed_as_non_string_by_yaml_is_rejected(tmp_path, yaml_text, parsed):
    (tmp_path / "experiment").mkdir()
    preset = "# @package _global_\ndefaults:\n  - override /data: yahoo\ndata:\n  symbol: {}\n"
    (tmp_path / "experiment" / "bare.yaml").write_text(preset.format(yaml_text))
    (tmp_path / "experiment" / "quoted.yaml").write_text(preset.format(f"'{yaml_text}'"))
    with pytest.raises(ConfigError, match=f"read as {parsed}, .* quotes"):
        load_settings("train", ["experiment=bare"], None, tmp_path)
    assert load_settings("train", ["experiment=quoted"], None, tmp_path).requests[0].symbol == yaml_text


def test_hybrid_components_have_defaults_and_can_be_overridden_or_replaced():
    hybrid = compose_values("hybrid=arima_svr", "hybrid.base.p=3", "model@hybrid.residual=drift")["hybrid"]
    assert hybrid["base"] == model_spec("arima") | {"p": 3}
    assert hybrid["residual"] == model_spec("drift")


def test_mapping_and_string_overrides_are_equivalent():
    expected = compose_values("model=svr", "model.C=2.5", "backtest.test=0.1", "horizon=3")
    assert compose_values({"model": "svr", "backtest": {"test": 0.1}}, {"model.C": 2.5, "horizon": 3}) == expected


def test_composition_preserves_the_state_of_an_enclosing_hydra_application(tmp_path):
    (tmp_path / "application.yaml").write_text("a: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert compose_values("horizon=2")["horizon"] == 2
        assert hydra.compose("application") == {"a": 1}


def test_numpy_arrays_and_pandas_series_are_accepted():
    assert compose_values("data=yahoo", {"data.symbol": np.array(["A", "B"])})["data"]["symbol"] == ["A", "B"]
    close = simulated_prices(50).set_index("date")["close"].rename("AAPL")
    settings = load_settings("train", [], close, None)
    assert settings.load_prices(settings.requests[0]).table["close"].tolist() == close.tolist()


def test_multirun_expands_to_the_cartesian_product():
    assert expand_config_multirun(["seed=range(2)", "data.symbol=000001,^GSPC", "data.features=[a,b]"], None) == [
        [f"seed={seed}", f"data.symbol={symbol}", "data.features=[a,b]"]
        for seed in (0, 1)
        for symbol in ("000001", "^GSPC")
    ]


@pytest.mark.parametrize(
    ("argument", "expected_values"),
    [
        ("model=glob(gm*)", ["gm11", "gm21"]),
        ("model=glob([sh*,d*,gm*],exclude=gm*)", ["drift", "shrunk"]),
        ("model@hybrid.second=glob(gm*)", ["gm11", "gm21"]),
        ("data.symbol=[A,B],[C,D]", ["[A,B]", "[C,D]"]),
        ("seed=range(5,0,-2)", ["5", "3", "1"]),
    ],
)
def test_multirun_expands_globs_lists_and_ranges(tmp_path, argument, expected_values):
    combinations = expand_config_multirun([argument], write_config_directory(tmp_path))
    assert [override.partition("=")[2] for (override,) in combinations] == expected_values


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("model=glob(*)", "cannot forecast a level series"),
        ("model=glob(x*)", "matches no option. The options are: arima"),
        ("seed=glob(*)", "glob applies to a group"),
        ("seed=range(0,5,0)", "empty range"),
        ("seed=range(0)", "empty range"),
        ("data.symbol", "not of the form key=value"),
    ],
)
def test_invalid_multirun_is_rejected_before_any_run(argument, message):
    with pytest.raises(ConfigError, match=message):
        plan_multirun("train", [argument], None)


@pytest.mark.parametrize("command", ["train", "sweep", "diagnose"])
@pytest.mark.parametrize("data", [None, {}])
def test_explicit_empty_data_is_rejected(workspace, command, data):
    with pytest.raises(ConfigError, match=f"data={data} holds no prices"):
        getattr(foretick, command)(data=data)


def test_omitted_data_selects_the_sample(workspace):
    assert foretick.train(model="naive").symbol == "SP500"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model.p 2", r"no leading --\.$"),
        ("prices.csv", r"data=file data\.path=prices\.csv"),
        ("seed=range(3)", r"Add -m to run each\.$"),
        ("horizn=2", "Did you mean horizon"),
        ("modle=svr", "Did you mean model"),
        ("backtest.tset=5", r"Did you mean backtest\.test"),
        ("+backtest.tset=5", "Did you mean test"),
        ("model=arma", "Did you mean arima"),
        ("model=arima_svr", "Use hybrid=arima_svr"),
        ("hybrid=arima_svr model.p=2", r"Use hybrid\.base\.p"),
        ("hybrid=arima_svr hybrid.C=2", r"Use hybrid\.residual\.C"),
        ("hybrid=arima_svr model=svr", "no effect with hybrid=arima_svr"),
        ("model@hybrid.base=svr", "Select a hybrid too"),
        ("hybrid=arima_svr hybrid.residual=lstm", r"model@hybrid\.residual=lstm"),
        ("~backtest", "cannot be removed"),
        ("data.path=a.csv", "Add data=file"),
        ("data=a.csv", r"data=file data\.path=a\.csv"),
        ("engine.address=auto", "Add engine=ray"),
        ("sweep.trials=5", "foretick sweep"),
        ("model.space.p.high=2", "foretick sweep"),
        ("model.p=1.5", "must be a whole number"),
        ("+model.r=1", "unexpected keyword argument 'r'"),
        ("horizon=abc", "must be a whole number"),
        ("horizon=1,2", "Add -m"),
        ("horizon", "key=value"),
        ("backtest=3", "holds several settings"),
        ("backtest.mode=sliding", "one of rolling, fixed"),
        ("backtest.level=90", "between 0 and 1"),
        ("target=price", "Choose one of: close"),
        ("target=volatility", "cannot forecast a volatility"),
        ("model=ewma", "takes target=volatility"),
        ("model._target_=os.system", "not a subclass"),
    ],
)
def test_invalid_train_setting_error_names_the_fix(overrides, message):
    with pytest.raises(ConfigError, match=message):
        check_train(load_settings("train", overrides.split(), None, None))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sweep.metric=test_rmse", "never sees the test span"),
        ("model=ewma target=volatility sweep.metric=rmse", "one of: qlike"),
        ("sweep.trials=0", "above 0"),
        ("sweep.models=[arima,svm]", "Did you mean svr"),
        ("sweep.models=[arima,svr] model.C=1", r"Use models\.svr\.C"),
        ("model.space.p.low=9", "not a valid range"),
        ("model.space=3", "a range for each setting"),
        ("model.space.p.when=3", "must name settings"),
        ("model.space.p.hi=9", "The keys are"),
        ("model.space.z.low=1", "one of model's settings"),
        ("model.p=1 model.space.p.high=2", "model.p is set"),
        ("target=return model.space.d.high=1", "does not apply with target=return"),
    ],
)
def test_invalid_sweep_setting_error_names_the_fix(overrides, message):
    with pytest.raises(ConfigError, match=message):
        make_search_options(load_settings("sweep", overrides.split(), None, None))


def test_config_dir_adds_models_and_rejects_built_in_names(tmp_path):
    config_dir = write_config_directory(tmp_path)
    assert build_model(model_spec("shrunk", "model.share=0.5", config_dir=config_dir)).share == 0.5
    (config_dir / "train.yaml").write_text("horizon: 3")
    with pytest.raises(ConfigError, match="name of a built-in"):
        compose_values(config_dir=config_dir)


def test_user_model_takes_precedence_over_built_in_model_of_its_name(tmp_path):
    config_dir = write_config_directory(tmp_path)
    (config_dir / "model" / "shrunk.yaml").rename(config_dir / "model" / "ridge.yaml")
    assert build_model(model_spec("ridge", "model.share=0.5", config_dir=config_dir)).share == 0.5
    assert "share" in model_spec("arima_svr", "model@hybrid.residual=ridge", config_dir=config_dir)["residual"]
    assert "share" not in model_spec("ridge")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=ElasticNet"], "use model=sklearn model.estimator=ElasticNet"),
        (["model=sklearn", "model.alpha=0.1"], "For a parameter of the estimator, use model.params.alpha"),
        (["model=ridge", "model.params.alpha=0.1"], r"Use model\.alpha\."),
        ([{"hybrid": "arima_svr", "hybrid.residual": Ridge()}], "with the key model or model@hybrid.SLOT"),
        ([{"sweep.models": ["ets", Ridge()]}], "with the key model or model@hybrid.SLOT"),
    ],
)
def test_misplaced_estimator_setting_error_names_the_fix(overrides, message):
    with pytest.raises(ConfigError, match=message):
        load_settings("sweep", overrides, None, None)

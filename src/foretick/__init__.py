"""Stock-forecasting experiments with no look-ahead and a verdict against the naive forecast."""

import importlib
from typing import TYPE_CHECKING, Any

from foretick.signals import trap_keyboard_interrupt

if TYPE_CHECKING:
    from foretick.data.bars import Bars as Bars
    from foretick.data.panel import Panel as Panel
    from foretick.errors import ForetickError as ForetickError
    from foretick.models.base import Findings as Findings
    from foretick.models.base import Forecaster as Forecaster
    from foretick.models.ranking.base import Ranker as Ranker
    from foretick.orchestration.batch import Batch as Batch
    from foretick.orchestration.desk import Desk as Desk
    from foretick.orchestration.diagnosis_job import Diagnosis as Diagnosis
    from foretick.orchestration.results import RunResult as RunResult
    from foretick.orchestration.results import SweepResult as SweepResult
    from foretick.serving.champion_comparison import GateError as GateError
    from foretick.tracking.registry import Move as Move
    from foretick.workflows.compare import Comparison as Comparison
    from foretick.workflows.compare import compare as compare
    from foretick.workflows.delete_runs import Deletion as Deletion
    from foretick.workflows.delete_runs import delete_runs as delete_runs
    from foretick.workflows.diagnose import diagnose as diagnose
    from foretick.workflows.diff_runs import RunDiff as RunDiff
    from foretick.workflows.diff_runs import diff_runs as diff_runs
    from foretick.workflows.export_model import ExportedModel as ExportedModel
    from foretick.workflows.export_model import export_model as export_model
    from foretick.workflows.forecast import DeskForecast as DeskForecast
    from foretick.workflows.forecast import Forecast as Forecast
    from foretick.workflows.forecast import forecast as forecast
    from foretick.workflows.history import history as history
    from foretick.workflows.import_forecasts import Imported as Imported
    from foretick.workflows.import_forecasts import import_forecasts as import_forecasts
    from foretick.workflows.list_models import ModelList as ModelList
    from foretick.workflows.list_models import list_models as list_models
    from foretick.workflows.list_runs import RunList as RunList
    from foretick.workflows.list_runs import list_runs as list_runs
    from foretick.workflows.monitor import DeskHealth as DeskHealth
    from foretick.workflows.monitor import Health as Health
    from foretick.workflows.monitor import monitor as monitor
    from foretick.workflows.promote import Promotion as Promotion
    from foretick.workflows.promote import promote as promote
    from foretick.workflows.refit import Refit as Refit
    from foretick.workflows.refit import refit as refit
    from foretick.workflows.replay import Replay as Replay
    from foretick.workflows.replay import replay as replay
    from foretick.workflows.rollback import rollback as rollback
    from foretick.workflows.run_experiment import ExperimentResult as ExperimentResult
    from foretick.workflows.run_experiment import run_experiment as run_experiment
    from foretick.workflows.serve import serve as serve
    from foretick.workflows.simulate import Simulation as Simulation
    from foretick.workflows.simulate import simulate as simulate
    from foretick.workflows.sweep import sweep as sweep
    from foretick.workflows.train import train as train
    from foretick.workflows.ui import ui as ui

# The module that defines each export. It is imported on first use, so that `import foretick` loads no library.
_EXPORT_MODULES = {
    "Bars": "data.bars",
    "Batch": "orchestration.batch",
    "Comparison": "workflows.compare",
    "Deletion": "workflows.delete_runs",
    "Desk": "orchestration.desk",
    "DeskForecast": "workflows.forecast",
    "DeskHealth": "workflows.monitor",
    "Diagnosis": "orchestration.diagnosis_job",
    "ExperimentResult": "workflows.run_experiment",
    "ExportedModel": "workflows.export_model",
    "Findings": "models.base",
    "Forecast": "workflows.forecast",
    "Forecaster": "models.base",
    "ForetickError": "errors",
    "GateError": "serving.champion_comparison",
    "Health": "workflows.monitor",
    "Imported": "workflows.import_forecasts",
    "ModelList": "workflows.list_models",
    "Move": "tracking.registry",
    "Panel": "data.panel",
    "Promotion": "workflows.promote",
    "Ranker": "models.ranking.base",
    "Refit": "workflows.refit",
    "Replay": "workflows.replay",
    "RunDiff": "workflows.diff_runs",
    "RunList": "workflows.list_runs",
    "RunResult": "orchestration.results",
    "Simulation": "workflows.simulate",
    "SweepResult": "orchestration.results",
    "compare": "workflows.compare",
    "delete_runs": "workflows.delete_runs",
    "diagnose": "workflows.diagnose",
    "diff_runs": "workflows.diff_runs",
    "export_model": "workflows.export_model",
    "forecast": "workflows.forecast",
    "history": "workflows.history",
    "import_forecasts": "workflows.import_forecasts",
    "list_models": "workflows.list_models",
    "list_runs": "workflows.list_runs",
    "monitor": "workflows.monitor",
    "promote": "workflows.promote",
    "refit": "workflows.refit",
    "replay": "workflows.replay",
    "rollback": "workflows.rollback",
    "run_experiment": "workflows.run_experiment",
    "serve": "workflows.serve",
    "simulate": "workflows.simulate",
    "sweep": "workflows.sweep",
    "train": "workflows.train",
    "ui": "workflows.ui",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("foretick")
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'foretick' has no attribute '{name}'")
    with trap_keyboard_interrupt():
        return getattr(importlib.import_module(f"foretick.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_EXPORT_MODULES)

"""Log predictors as MLflow pyfunc models, and load them back."""

import functools
import io
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from foretick.errors import StoreError
from foretick.evaluation.run_spec import RunSpec
from foretick.serving.predictor import AnyPredictor, deserialize_predictor, parse_fit_description
from foretick.tracking.artifact_files import convert_uri_to_path
from foretick.tracking.damage import DamagedItemError, make_damage_error
from foretick.tracking.packaging.model_files import DATA_DIRECTORY, make_model_files
from foretick.tracking.packaging.user_modules import UserModules
from foretick.tracking.registry_records import get_registry_records
from foretick.tracking.schema import Artifact, ModelFile, VersionTag
from foretick.tracking.store import Store
from foretick.tracking.value_limits import MAX_PARAM_LENGTH, truncate_text


def log_model(
    store: Store,
    experiment_id: str,
    run_id: str,
    run_spec: RunSpec,
    state: bytes,
    requirements: frozenset[str],
    backtest_id: str | None = None,
    prefix: str = "",
    copy_to_run: bool = False,
) -> str:
    """Log `state`, from `Predictor.to_bytes`, as an output of the run `run_id`, and return the model's id.

    For a fit that will be registered, `backtest_id` is the promoted run. It becomes the model's source run. The model's
    name is `prefix`, the model, the symbol and the start of `run_id`. `copy_to_run` also stores it among the run's
    artifacts, so that MLflow's conventional `runs:/ID/model` loads it although that is not its name.
    """
    label = truncate_text(f"{'registered ' if backtest_id else prefix}{run_spec.model_name} {run_spec.symbol}", 100)
    # MLflow rejects some punctuation in a name, and a runs:/ URI cannot contain some more.
    name, source_run_id = re.sub(r"[^\w +=^-]", "_", f"{label} {run_id[:6]}"), backtest_id or run_id
    params = {"model": run_spec.model_name, "symbol": run_spec.symbol}
    params = {key: truncate_text(value, MAX_PARAM_LENGTH) for key, value in params.items()}
    model_id, artifact_uri = store.writer.create_model(experiment_id, name, source_run_id, params)
    files = make_model_files(run_spec, state, requirements, source_run_id, model_id)
    store.log_model_files(model_id, artifact_uri, files)
    if copy_to_run:
        store.log_files(run_id, {f"{Artifact.MODEL}/{path}": content for path, content in files.items()})
    store.writer.finalize_model(model_id)
    store.writer.link_model(run_id, model_id)
    return model_id


def link_latest_model(store: Store, run_id: str, model_id: str, min_step: int) -> None:
    """Make a logged model the run's output with the highest step, which is `StoredRun.model_id`.

    A model that is already an output keeps its step, because MLflow rejects a second link.
    """
    steps = store.writer.list_model_steps(run_id)
    if model_id not in steps:
        store.writer.link_model(run_id, model_id, max(min_step, max(steps.values(), default=-1) + 1))


@contextmanager
def open_model(store: Store, model_id: str) -> Iterator[AnyPredictor]:
    """Load a logged model. Within the context, the user's modules are imported from the model's code bundle."""
    code_bundle, state = _download_model_files(store, model_id)
    with UserModules(code_bundle).activate_modules():
        yield deserialize_predictor(state)


def is_model_directory(directory: Path) -> bool:
    return (directory / "MLmodel").is_file()


def read_registered_identity(directory: Path) -> tuple[str, int] | None:
    """Return the name and version that MLflow or `models export` recorded when it copied a model to `directory`."""
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        record = yaml.safe_load((directory / "registered_model_meta").read_bytes())
        return str(record["model_name"]), int(record["model_version"])
    return None


@contextmanager
def open_model_directory(directory: Path) -> Iterator[AnyPredictor]:
    """As `open_model`, for the MLflow model in `directory`."""
    files = _read_archives(directory / DATA_DIRECTORY)
    if not files:
        raise StoreError(f"{directory} is not a foretick model. Make one with `foretick models export NAME DIRECTORY`.")
    if reason := _describe_damage(files):
        raise make_damage_error(f"The model in {directory}", reason, "Export it again.")
    with UserModules(files[ModelFile.CODE]).activate_modules():
        yield deserialize_predictor(files[ModelFile.STATE])


def load_predictor(store: Store, model_id: str) -> AnyPredictor:
    """Load a logged model for inspection. Use `open_model` to fit or forecast, which may import the user's modules."""
    with open_model(store, model_id) as predictor:
        return predictor


def read_fit_description(store: Store, model_id: str) -> tuple[RunSpec, str]:
    """Return a logged model's run spec and the date of its fit. None of its code is imported."""
    return parse_fit_description(_download_model_files(store, model_id)[1])


def read_model_code(store: Store, model_id: str) -> bytes:
    """Return the code bundle of a logged model."""
    return _download_model_files(store, model_id)[0]


def verify_model(store: Store, model_id: str) -> None:
    """Raise DamagedItemError unless a logged model's files are intact. None of its code is imported."""
    _download_model_files(store, model_id)


def is_model_intact(store: Store, model_id: str) -> bool:
    try:
        verify_model(store, model_id)
    except DamagedItemError:
        return False
    return True


def get_model_location(store: Store, model_id: str) -> str:
    """Return the URI of a logged model's files. `mlflow gc` keeps those of a deleted model that is registered."""
    if model := get_registry_records(store).find_logged_model(model_id):
        return model.artifact_location
    if re.fullmatch(r"[\w-]+", model_id):  # it comes from a tag, which users can edit
        # The source of a copied version names only the original version, which may have been deleted.
        source_queries = (f"source_path LIKE '%{text}%'" for text in (model_id, "models:/"))
        for query in (f"tags.`{VersionTag.MODEL_ID}` = '{model_id}'", *source_queries):
            for model_version in store.client.search_model_versions(query):
                uri = store.client.get_model_version_download_uri(model_version.name, str(model_version.version))
                if model_id in uri:
                    return uri
    raise DamagedItemError(
        f"The model {model_id} was deleted in MLflow, alone or with its experiment. Restore the experiment with "
        "`mlflow experiments restore`, or train the run again.",
        "its model was deleted",
    )


def _download_model_files(store: Store, model_id: str) -> tuple[bytes, bytes]:
    """Return the code bundle and the state of a logged model."""
    uri = f"{get_model_location(store, model_id)}/{DATA_DIRECTORY}"
    # MLflow's download takes 15 ms per file, and a name pattern can match hundreds of models.
    is_local = uri.startswith("file:") and not store.workspace.external_uri
    files = _read_archives(convert_uri_to_path(uri)) if is_local else _download_archives(store, uri)
    if reason := _describe_damage(files):
        model = get_registry_records(store).find_logged_model(model_id)
        raise make_damage_error(
            f"The model {model_id}" + (f" of the run {str(model.source_run_id)[:8]}" if model else ""),
            reason,
            "Restore it from a backup, or train the run again. For a champion, promote its run again or roll back.",
        )
    return files[ModelFile.CODE], files[ModelFile.STATE]


def _download_archives(store: Store, uri: str) -> dict[str, bytes]:
    from mlflow.artifacts import download_artifacts, list_artifacts
    from mlflow.exceptions import MlflowException

    tracking_uri = store.workspace.tracking_uri
    try:
        with tempfile.TemporaryDirectory(prefix="foretick-") as destination:
            return _read_archives(Path(download_artifacts(uri, dst_path=destination, tracking_uri=tracking_uri)))
    except MlflowException, OSError:
        if list_artifacts(uri, tracking_uri=tracking_uri):  # if the server is down, this raises too
            raise
        return {}


def _read_archives(directory: Path) -> dict[str, bytes]:
    paths = (directory / name for name in (ModelFile.CODE, ModelFile.STATE))
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def _describe_damage(files: Mapping[str, bytes]) -> str | None:
    for name in (ModelFile.CODE, ModelFile.STATE):
        if name not in files or not _is_intact_zip(files[name]):
            return f"its {name} is {'truncated or corrupt' if name in files else 'missing'}"
    return None


@functools.lru_cache(maxsize=4)  # models usually share one code bundle
def _is_intact_zip(content: bytes) -> bool:
    """Check the directory at the end of the archive, and each member's CRC."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return bool(archive.namelist()) and archive.testzip() is None
    except zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError:
        return False

"""The `runs delete` command: mark runs as deleted in MLflow, which can restore them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from foretick.errors import ConfigError
from foretick.formatting import format_count
from foretick.reporting.console import Displayable, OutputBlock, TextLine
from foretick.signals import raise_if_interrupted
from foretick.tracking.run_catalog import (
    VersionReferences,
    find_related_run,
    find_run,
    list_sweep_members,
    list_version_references,
)
from foretick.tracking.run_records import HasRunId
from foretick.tracking.schema import RunKind, Tag
from foretick.tracking.store import Store, StoredRun, open_store


@dataclass(frozen=True)
class Deletion(Displayable):
    """`table` has a row for each deleted run: `run_id`, `name`, `kind`, and `sweep_id` if it went with its sweep."""

    table: pd.DataFrame
    dry_run: bool

    def render_blocks(self) -> list[OutputBlock]:
        table, lines = self.table, list[OutputBlock]()
        for run_id, name in table.loc[table["sweep_id"].isna(), ["run_id", "name"]].to_numpy():
            counts = Counter(table.loc[table["sweep_id"] == run_id, "kind"].fillna("run").str.replace("_", " "))
            members = " and ".join(format_count(count, kind) for kind, count in counts.items())
            verb = "Would delete" if self.dry_run else "Deleted"
            lines.append(TextLine(f"{verb} {run_id[:8]} ({name}){f', with {members}' if members else ''}."))
        if not self.dry_run:
            advice = "until `mlflow gc` runs: in `foretick ui`, set the runs table's State to Deleted."
            lines.append(TextLine(f"MLflow can restore the {format_count(len(table), 'run')} {advice}", "dim"))
        return lines


def delete_runs(*runs: str | HasRunId, dry_run: bool = False) -> Deletion:
    """Delete `runs`, and each sweep's trials and winners. If any run must be kept, raise and delete nothing.

    A run must be kept while it is running, while a registered version refers to it, and while it is a trial or the
    winner of a sweep that remains.
    """
    if not runs:
        raise ConfigError("runs is empty. Pass at least one run id or result.")
    with open_store(create=False, allow_read_only=dry_run) as store:
        named_runs = {run.id: run for run in (find_run(store, reference) for reference in runs)}
        members = {run.id: list_sweep_members(store, run) for run in named_runs.values() if run.kind == RunKind.SWEEP}
        member_ids = {member.id for group in members.values() for member in group}
        # A sweep follows its members, so that the same command completes an interrupted deletion.
        groups = [[*members.get(run.id, []), run] for run in named_runs.values() if run.id not in member_ids]
        versions = {key: version for version in reversed(list_version_references(store)) for key in version.ids}
        if reasons := [reason for group in groups if (reason := _explain_refusal(store, group, versions))]:
            raise ConfigError("\n".join([*reasons, "Nothing was deleted."]))
        rows = []
        for group in groups:
            for run in group:
                raise_if_interrupted()
                if not dry_run:
                    store.mark_run_deleted(run.id)
                rows.append((run.id, run.name, run.kind, None if run is group[-1] else group[-1].id))
        if not dry_run:
            from foretick.orchestration.experiment_overview import update_overview  # its imports are slow

            for experiment_id in {run.experiment_id for run in named_runs.values()}:
                update_overview(store, experiment_id, len(named_runs))
    return Deletion(pd.DataFrame(rows, columns=["run_id", "name", "kind", "sweep_id"], dtype="str"), dry_run)


def _explain_refusal(store: Store, group: Sequence[StoredRun], versions: Mapping[str, VersionReferences]) -> str | None:
    """`group` ends with the run that the user named. `versions` has a version for each run id and model id in use."""
    named_run = group[-1]
    subject = f"The {'sweep' if named_run.kind == RunKind.SWEEP else 'run'} {named_run.id[:8]}"
    if users := [versions[key] for run in group for key in (run.id, run.model_id) if key and key in versions]:
        user = max(users, key=lambda version: version.is_champion)
        role = "the champion" if user.is_champion else "which a rollback or an alias may use"
        return (
            f"{subject} is needed by version {user.version} of {user.name}, {role}. To delete it, first delete that "
            "version in MLflow's registry."
        )
    if any(run.status == "RUNNING" and Tag.OWNER_PROCESS in run.tags for run in group):
        return f"{subject} is still running. Stop its command or, if that ran on another machine, delete it in MLflow."
    sweep = find_related_run(store, named_run, Tag.PARENT_RUN if named_run.kind == RunKind.TRIAL else Tag.SWEEP_RUN)
    if sweep and (named_run.kind == RunKind.TRIAL or sweep.tags.get(Tag.WINNER_RUN) == named_run.id):
        return (
            f"{subject} is {'a trial' if named_run.kind == RunKind.TRIAL else 'the winner'} of the sweep "
            f"{sweep.id[:8]}. `foretick runs delete {sweep.id[:8]}` deletes that sweep with its trials and winner."
        )
    return None

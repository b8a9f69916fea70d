"""The commands that run a profile's experiments."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.files import write_atomically

if TYPE_CHECKING:
    from pixelshot.pipeline.config.params import Params

app = typer.Typer()

ParamsFile = Annotated[Path, typer.Option("--params", help="The params.yaml file of the profile.")]
DEFAULT_PARAMS = Path("params.yaml")


@app.command("init")
def init_project(
    directory: Annotated[Path, typer.Argument(help="The project directory. Existing files are kept.")],
    profile: Annotated[str, typer.Option(help="The profile whose params.yaml is copied.")] = "demo",
) -> None:
    """Create a project, in which `dvc repro` runs the pipeline."""
    from pixelshot.pipeline.commands.init import create_project

    create_project(directory, profile)
    print(f"Run `dvc repro` in {directory}. Its settings are in params.yaml.")


@app.command("fingerprint")
def fingerprint_inputs(path: ParamsFile = DEFAULT_PARAMS) -> None:
    """Validate params.yaml, locate the raw data, and write fingerprints for DVC."""
    from pixelshot.pipeline.commands.fingerprint import write_fingerprints

    write_fingerprints(_load_params(path))


@app.command("prepare")
def prepare_datasets(
    name: Annotated[str | None, typer.Argument(help="An entry under `prepare`. Default: all.")] = None,
    path: ParamsFile = DEFAULT_PARAMS,
) -> None:
    """Convert raw files into prepared datasets."""
    from pixelshot.pipeline.commands.prepare import prepare_data

    params = _load_params(path, check_models=False)
    for entry in [name] if name else params.prepare:
        prepare_data(params, entry)


@app.command("search")
def search_hyperparameters(path: ParamsFile = DEFAULT_PARAMS) -> None:
    """Run the hyperparameter searches, and write the best settings of each."""
    from pixelshot.pipeline.jobs.selection import get_selected_searches

    params = _load_params(path, check_models=False)
    if names := get_selected_searches(params):
        from pixelshot.pipeline.commands.search import run_searches
        from pixelshot.pipeline.config.loader import validate_models

        validate_models(params, path)
        run_searches(params, names)
    else:
        with write_atomically(params.paths.searches) as directory:
            directory.mkdir()


@app.command("sweep")
def sweep_experiments(path: ParamsFile = DEFAULT_PARAMS) -> None:
    """Train and evaluate every trial that has no record."""
    params = _load_params(path)
    from pixelshot.pipeline.commands.sweep import run_sweep

    run_sweep(params)


@app.command("report")
def report_results(
    archived: Annotated[
        bool,
        typer.Option(
            "--archived",
            help="Use the archived records, and any trials finished since. Requires no datasets.",
        ),
    ] = False,
    path: ParamsFile = DEFAULT_PARAMS,
) -> None:
    """Write the tables and figures."""
    params = _load_params(path)
    import rich
    from rich.markdown import Markdown

    from pixelshot.pipeline.commands.report import write_report

    rich.print(Markdown(write_report(params, archived)))
    print(f"The report is in {params.paths.reports}")


@app.command("rescore")
def rescore_weights(
    names: Annotated[
        list[str] | None, typer.Argument(help="Trial names. Default: all with archived weights.")
    ] = None,
    path: ParamsFile = DEFAULT_PARAMS,
) -> None:
    """Evaluate archived weights on the test set, and compare each episode's NLL with the record."""
    params = _load_params(path, check_models=False)
    from pixelshot.pipeline.commands.rescore import rescore_trials

    passed_flags = []
    for outcome in rescore_trials(params, names or []):
        print(outcome, flush=True)
        passed_flags.append(outcome.passed)
    if not passed_flags:
        raise PipelineError("no trial of the grid has archived weights; name the trials to rescore")
    if not all(passed_flags):
        raise PipelineError(
            f"{passed_flags.count(False)} of {len(passed_flags)} results differ from the recorded scores"
        )


@app.command("compare")
def compare_runs(
    expected: Annotated[Path, typer.Argument(help="The reference results.csv, or a subset of its rows.")],
    measured: Annotated[Path, typer.Argument(help="The results.csv to check.")],
    tolerance: Annotated[float, typer.Option(min=0, help="The relative tolerance of a test NLL.")] = 0.02,
) -> None:
    """Check that a run reproduces the expected test NLLs, and that its models use their support sets."""
    from pixelshot.pipeline.commands import compare

    rows = compare.compare_results(expected, measured, tolerance)
    columns = [*compare.KEY_COLUMNS, "expected", "tolerance", "measured", "change"]
    table = rows[columns].astype({"budget": object}).fillna({"budget": ""})
    formats = {"tolerance": "{:.1%}".format, "change": "{:+.2%}".format}
    table["agrees"] = rows.passed.map({True: "ok", False: "FAILED"})
    table.loc[rows.ignores_supports, "agrees"] = "FAILED: ignores supports"
    print(table.to_string(index=False, formatters=formats, na_rep="missing"))
    failure_counts = {
        "test NLLs are missing or outside the tolerance": (~rows.is_within_tolerance).sum(),
        "rows show no effect of the supports: support_sensitivity is missing or below "
        f"{compare.MIN_SENSITIVITY_RATIO:.0%} of the expected value, or test_nll is the same at every "
        "shot count": rows.ignores_supports.sum(),
    }
    if failures := [f"{count} of {len(rows)} {text}" for text, count in failure_counts.items() if count]:
        raise PipelineError("; ".join(failures))


@app.command("trial")
def run_trial(
    name: Annotated[str, typer.Argument(help="The trial name, such as omniglot-attention-4shot-seed0.")],
    path: ParamsFile = DEFAULT_PARAMS,
) -> None:
    """Run one trial of the sweep, without Ray, MLflow or DVC."""
    from pixelshot.pipeline.commands.trial import run_single_trial

    print(run_single_trial(_load_params(path), name).model_dump_json(include={"key", "scores"}, indent=2))


@app.command("check")
def check_model(
    model: Annotated[
        str, typer.Argument(help="A model name, an import path such as my_models:Net, or a weights file.")
    ],
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", help="A model argument, such as layers=4. Repeatable."),
    ] = None,
) -> None:
    """Check that a model is a normalized distribution, and that its conditionals are causal."""
    from pixelshot.models.check_suite import run_checks
    from pixelshot.pipeline.commands.check import resolve_model

    has_failures = False
    for result in run_checks(resolve_model(model, settings or [])):
        print(result, flush=True)
        has_failures |= result.status == "FAILED"
    if has_failures:
        raise PipelineError(
            f"{model} failed a check: it is not a valid distribution, so its NLLs are invalid"
        )


@app.command("ui")
def open_ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000,
    path: ParamsFile = DEFAULT_PARAMS,
) -> None:
    """Browse this project's runs in MLflow."""
    from pixelshot.pipeline.commands.ui import serve_ui

    serve_ui(_load_params(path, check_models=False), port)


def _load_params(path: Path, check_models: bool = True) -> "Params":
    from pixelshot.pipeline.config.loader import load_params

    return load_params(path, check_models=check_models)

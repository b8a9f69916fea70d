"""Archiving, omission and repair of records by the report stage, with real records and MLflow."""

import json
import shutil
import subprocess

import pandas as pd
import pytest
from photo_project import (
    FIRST_TRIAL,
    SECOND_TRIAL,
    copy_project,
    create_trained_project,
    override_settings,
    read_files,
    train_grid,
    truncate_file,
)

from pixelshot.pipeline.commands.report import write_report
from pixelshot.pipeline.commands.rescore import rescore_trials
from pixelshot.pipeline.commands.trial import run_single_trial
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs import dvc_sync
from pixelshot.pipeline.jobs.planner import plan_jobs
from pixelshot.pipeline.tracking.entries import read_entries
from pixelshot.pipeline.tracking.tracker import Tracker
from pixelshot.pipeline.training.record import (
    RECORD_FILE,
    SAMPLES_FILE,
    SCORES_FILE,
    WEIGHTS_FILE,
    Record,
)


def read_results(params):
    return pd.read_csv(params.paths.reports / "results.csv")


@pytest.fixture(scope="module")
def reported_params(tmp_path_factory):
    params = create_trained_project(tmp_path_factory.mktemp("project"))
    write_report(params)
    return params


@pytest.fixture
def params(reported_params, tmp_path):
    return copy_project(reported_params, tmp_path / "copy")


def test_partial_report_preserves_other_experiments_and_user_files(params, monkeypatch):
    for name in (
        "notes.md",
        "figures/annotated.png",
        "records/notes.txt",
        f"records/{FIRST_TRIAL}/notes.txt",
    ):
        (params.paths.reports / name).write_text("user content")
    original_files = read_files(params.paths.reports)
    shutil.rmtree(params.paths.store)
    shutil.rmtree(params.paths.trials / SECOND_TRIAL)
    monkeypatch.setenv("PIXELSHOT_EXPERIMENTS", "first")
    write_report(override_settings(params, {"report.weights": []}))
    assert set(read_results(params).experiment) == {"first"}
    assert "figures/second" not in (params.paths.reports / "README.md").read_text()
    removed_paths = original_files.keys() - read_files(params.paths.reports).keys()
    assert {path.name for path in removed_paths} == {"second-curves.png", "second-scaling.png"}

    shutil.rmtree(params.paths.outputs)
    write_report(params, from_archive=True)
    assert read_files(params.paths.reports) == original_files


def test_report_backs_up_superseded_record_and_figure(params):
    original_record = read_files(params.paths.archive / FIRST_TRIAL)
    original_figure = (params.paths.figures / "first-4-samples.png").read_bytes()
    params = override_settings(params, {"sweep.experiments.first.train.steps": 3})
    train_grid(params)
    write_report(params)
    assert Record.read(params.paths.archive / FIRST_TRIAL).trial.train.steps == 3
    assert [read_files(directory) for directory in params.paths.superseded_records.iterdir()] == [
        original_record
    ]
    assert list(read_files(params.paths.private_figures / "superseded").values()) == [original_figure]


@pytest.mark.parametrize("from_archive", [True, False])
def test_report_omits_trials_outside_grid_but_keeps_their_records(params, from_archive, capsys):
    original_files = read_files(params.paths.archive)
    params = override_settings(
        params, {"sweep.experiments.first.seeds": [1], "sweep.experiments.second": None}
    )
    record = run_single_trial(params, name := FIRST_TRIAL.replace("seed0", "seed1"))
    shutil.copytree(params.paths.get_trial_directory(name, record.key), params.paths.trials / name)
    tables = write_report(params, from_archive)
    assert read_results(params)[["experiment", "seed"]].to_numpy().tolist() == [["first", 1]]
    assert f"**{record.scores[1].test_nll:.4f}**" in tables
    assert f"Omitting {FIRST_TRIAL}" in capsys.readouterr().err
    assert original_files.items() <= read_files(params.paths.archive).items()


def test_report_accepts_legacy_records_without_checksums(params):
    expected_results = read_results(params).drop(columns="support_sensitivity")
    for directory in (params.paths.reports, params.paths.trials):
        shutil.rmtree(directory)
    (params.paths.runs / "mlflow.db").unlink()
    for job in plan_jobs(params).values():
        fields = json.loads((job.directory / RECORD_FILE).read_text())
        del fields["weights_sha256"]
        for scores in fields["scores"].values():
            del scores["support_sensitivity"]
        fields["trial"]["code_fingerprint"] = fields["key"] = f"other{job.trial.shots}"
        (job.directory / RECORD_FILE).write_text(json.dumps(fields))
        job.directory.rename(params.paths.get_trial_directory(job.name, fields["key"]))
    write_report(params, from_archive=True)
    pd.testing.assert_frame_equal(
        read_results(params), expected_results.assign(trial=["other1", *["other2"] * 2])
    )
    assert (params.paths.figures / "second-4-samples.png").exists()


def test_changed_dataset_origin_updates_tables_archive_and_mlflow(params):
    metadata_path = params.paths.get_dataset_directory("photos") / "card.json"
    metadata_path.write_text(metadata_path.read_text().replace('"sample"', '"demo"'))
    write_report(params)
    assert set(read_results(params).data) == {"demo"}
    assert Record.read(params.paths.archive / FIRST_TRIAL).data == "demo"
    assert {run.data.tags["data"] for run in Tracker(params.paths, params.tracking).search_runs()} == {"demo"}
    shutil.rmtree(params.paths.outputs)
    write_report(params, from_archive=True)
    assert set(read_results(params).data) == {"demo"}


def test_rescore_checks_every_shot_count(params):
    assert [(result.shots, result.passed) for result in rescore_trials(params, [SECOND_TRIAL])] == [
        (1, True),
        (2, True),
    ]
    scores = pd.read_csv(params.paths.archive / SECOND_TRIAL / SCORES_FILE)
    scores.loc[scores.shots == 1, "nll"] = scores.nll[scores.shots == 1].to_numpy()[::-1]
    scores.to_csv(params.paths.archive / SECOND_TRIAL / SCORES_FILE, index=False)
    assert [(result.shots, result.passed) for result in rescore_trials(params, [SECOND_TRIAL])] == [
        (1, False),
        (2, True),
    ]


def test_corrupt_outputs_are_neither_reported_nor_imported(params):
    original_files = read_files(params.paths.reports)
    truncate_file(params.paths.trials / FIRST_TRIAL / SCORES_FILE)
    with pytest.raises(PipelineError, match=rf"{FIRST_TRIAL}/scores\.csv is damaged.*pixelshot sweep"):
        write_report(params)
    assert read_files(params.paths.reports) == original_files
    shutil.rmtree(params.paths.store)
    (params.paths.outputs / dvc_sync.SYNCED_DIGESTS_FILE).unlink()
    dvc_sync.import_outputs(params.paths)
    assert {name: job.is_finished for name, job in plan_jobs(params).items()} == {
        FIRST_TRIAL: False,
        SECOND_TRIAL: True,
    }


def test_report_repairs_corrupt_archive_from_store_or_raises(params, capsys):
    original_files = read_files(params.paths.archive)
    truncate_file(params.paths.archive / FIRST_TRIAL / SCORES_FILE)
    truncate_file(params.paths.archive / SECOND_TRIAL / WEIGHTS_FILE)
    with pytest.raises(PipelineError, match=r"model\.safetensors is damaged"):
        next(rescore_trials(params, [SECOND_TRIAL]))
    write_report(params, from_archive=True)
    assert f"{params.paths.archive / FIRST_TRIAL / SCORES_FILE} is damaged" in capsys.readouterr().err
    assert read_files(params.paths.archive) == original_files

    shutil.rmtree(params.paths.store)
    truncate_file(params.paths.archive / FIRST_TRIAL / SCORES_FILE)
    with pytest.raises(PipelineError, match=rf"scores\.csv is damaged.*pixelshot trial {FIRST_TRIAL}"):
        write_report(params, from_archive=True)


@pytest.mark.parametrize("can_redraw", [True, False])
def test_report_moves_restricted_images_to_ignored_directory(params, can_redraw):
    """The source becomes restricted after the dataset is prepared and the figures are published."""
    figure_content = (params.paths.figures / "first-4-samples.png").read_bytes()
    if not can_redraw:
        shutil.rmtree(params.paths.outputs)
    params = override_settings(params, {"prepare.photos.redistributable": False})
    write_report(params, from_archive=True)
    chart_names = ["first-curves.png", "second-curves.png", "second-scaling.png"]
    assert (
        sorted(path.name for path in params.paths.reports.rglob("*") if path.suffix in (".png", ".gif"))
        == chart_names
    )
    html = (params.paths.reports / "report.html").read_text(encoding="utf-8")
    assert html.count("data:image/") == len(chart_names)
    assert "<code>runs/test.figures/</code>" in html
    assert figure_content in read_files(params.paths.private_figures).values()
    assert (params.paths.private_figures / "first-4-samples.png").exists() == can_redraw
    command = "git init --quiet && git status --porcelain --untracked-files=all runs/test.figures"
    assert subprocess.check_output(command, shell=True, cwd=params.root) == b""


@pytest.mark.parametrize(
    ("redistributable", "expected"), [(True, {"model", SAMPLES_FILE}), (False, {"model"})]
)
def test_shared_tracking_store_receives_no_restricted_images(params, redistributable, expected, monkeypatch):
    monkeypatch.chdir(params.root)  # MLflow's default artifact directory is relative.
    overrides = {
        "prepare.photos.redistributable": redistributable,
        "sweep.tracking_uri": f"sqlite:///{params.paths.runs / 'mlflow.db'}",
    }
    local_tracker = Tracker(params.paths, params.tracking)
    local_tracker.client.rename_experiment(local_tracker.experiment_id, "local")
    tracker = Tracker(params.paths, override_settings(params, overrides).tracking)
    tracker.sync_runs(read_entries(params.paths.trials)[:1])
    (run,) = tracker.search_runs()
    assert {artifact.path for artifact in tracker.client.list_artifacts(run.info.run_id)} == expected


def test_archived_report_omits_records_of_replaced_dataset(params, capsys):
    shutil.rmtree(params.paths.store)
    path = params.paths.archive / SECOND_TRIAL / RECORD_FILE
    content = path.read_text().replace('"data_fingerprint": "', '"data_fingerprint": "old')
    path.write_text(content)
    expected_trials = set(read_results(params).trial) - {Record.read(path.parent).key}
    write_report(params, from_archive=True)
    assert f"Omitting {SECOND_TRIAL}: it was scored on other data" in capsys.readouterr().err
    assert set(read_results(params).trial) == expected_trials
    assert path.read_text() == content

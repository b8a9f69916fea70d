"""The complete pipeline, on the real DVC, Ray and MLflow."""

import ipaddress
import json
import re
import shutil
import socket
import sys
import time
from contextlib import suppress
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from browser import open_page, requires_browser, serve_project
from PIL import Image
from playwright.sync_api import expect
from project import Project, find_surviving_processes, parse_executed_stages
from repository import ROOT

from pixelshot.models import checks, load
from pixelshot.pipeline.datasets.synthetic.glyphs import Glyphs
from pixelshot.pipeline.jobs.planner import plan_jobs
from pixelshot.pipeline.training.record import SCORES_FILE, WEIGHTS_FILE, read_curve, read_records

FINISHED_STATUSES = [("attention", "FINISHED"), ("conditional", "FINISHED")]


def parse_trained_models(output):
    return sorted(re.findall(r"omniglot-(\w+)-2shot-seed0: finished", output))


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, glyphs):
    """Run `make repro` without git, and record its processes, sockets and requests to a local proxy."""
    project = Project(tmp_path_factory.mktemp("first"), glyphs)
    for name in ("Makefile", ".python-version"):
        shutil.copy(ROOT / name, project.root)
    (project.root / ".venv").symlink_to(sys.prefix)
    project.enable_parallel_trials()
    addresses, processes = set(), set()
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        project.environment |= {"http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1,localhost"}
        with project.start("make", "--assume-old=.venv/installed", "repro") as make:
            while make.poll() is None:
                with suppress(psutil.Error):
                    for process in psutil.Process(make.pid).children(recursive=True):
                        processes.add(process)
                        for connection in process.net_connections():
                            addresses |= {
                                address.ip for address in (connection.laddr, connection.raddr) if address
                            }
                time.sleep(0.3)
            output = make.stdout.read()
        assert make.returncode == 0, output
        proxy.setblocking(False)
        request = None
        with suppress(BlockingIOError), proxy.accept()[0] as client:
            request = client.recv(200)
    return SimpleNamespace(
        project=project, output=output, addresses=addresses, processes=processes, request=request
    )


@pytest.fixture
def project(first_run, tmp_path, glyphs):
    """Return a modifiable copy of `first_run`'s finished project, which reads the same raw files."""
    project = Project(tmp_path, glyphs)
    shutil.copytree(
        first_run.project.root, project.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".venv")
    )
    project.environment["PIXELSHOT_DATA"] = str(first_run.project.root.parent / "downloads")
    return project


@pytest.fixture(scope="module")
def fresh_clone_server(tmp_path_factory, glyphs):
    """Run `pixelshot ui` in a project that has a committed report and no runs."""
    project = Project(tmp_path_factory.mktemp("server"), glyphs)
    shutil.copytree(ROOT / "reports/quick", project.root / "reports/quick")
    with serve_project(project) as url:
        yield SimpleNamespace(project=project, url=url)


def test_repro_builds_results_table_from_raw_files(first_run):
    project = first_run.project
    assert parse_executed_stages(first_run.output) == [
        "fingerprint",
        "prepare@omniglot",
        "search",
        "sweep",
        "report",
    ]
    assert "omniglot-attention-2shot-seed0: step 10/20" in first_run.output

    results = project.read_results()
    assert results.paper_nll.to_dict() == {"conditional": 0.077, "attention": 0.068}
    assert set(results.data) == {"sample"}
    assert not results.paper_size.any()
    page = (project.root / "reports/test/README.md").read_text(encoding="utf-8")
    assert "cannot be compared with the paper" in page
    assert "| published | 0.071 (0.066) | 0.068 (0.064) | 0.066 (0.062) | 0.064 (0.060) |" in page

    nlls = {}
    for directory, record in read_records(project.root / "outputs/test/trials").items():
        row = results.loc[record.trial.model]
        nlls[record.trial.model] = pd.read_csv(directory / SCORES_FILE).query("split == 'test'").nll.mean()
        assert (row.trial, row.parameters) == (record.key, record.parameters)
        assert row.test_nll == pytest.approx(nlls[record.trial.model], rel=1e-5)
        assert f"**{row.test_nll:.4f}** ± {row.test_ci95:.4f}" in page
    assert f"| Attention PixelCNN | {nlls['attention'] - nlls['conditional']:+.4f} ±" in page
    assert Image.open(project.root / "reports/test/figures/omniglot-26-samples.png").width > 500


def test_mlflow_has_one_run_per_trial(first_run):
    project = first_run.project
    assert project.query_trial_statuses() == FINISHED_STATUSES
    tracker = project.open_tracker()
    for directory, record in read_records(project.root / "outputs/test/trials").items():
        (run,) = (run for run in tracker.search_runs() if run.data.tags["trial"] == record.key)
        assert (run.data.params["steps"], run.data.params["architecture.planes"]) == ("20", "4")
        assert (run.info.run_name, run.data.params["data_fingerprint"]) == (
            directory.name,
            record.trial.data_fingerprint,
        )
        assert tracker.client.get_parent_run(run.info.run_id).info.run_name == "test sweep"
        assert run.data.metrics["episodes_per_second"] == pytest.approx(80 / record.train_seconds, rel=1e-4)
        assert run.data.metrics["test_nll"] == record.scores[2].test_nll
        history = tracker.client.get_metric_history(run.info.run_id, "curve/val_nll")
        expected = {
            point["step"]: pytest.approx(point["val_nll"], rel=1e-5) for point in read_curve(directory)
        }
        assert [(metric.step, metric.value) for metric in history] == list(expected.items())


def test_repro_uses_only_loopback_and_leaves_no_process(first_run):
    assert first_run.addresses, "Ray's sockets were not observed"
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in first_run.addresses)
    assert first_run.request is None
    assert find_surviving_processes(first_run.processes, 20) == []


def test_second_repro_runs_only_fingerprint(first_run):
    assert parse_executed_stages(first_run.project.run("dvc", "repro")) == ["fingerprint"]


def test_model_edit_reruns_training_but_not_preparation(project):
    project.environment["PIXELSHOT_DATA"] += "/../downloads"  # An equivalent path to the same files.
    original_results = project.read_results()
    (project.package_directory / "models").unlink()
    shutil.copytree(ROOT / "models", project.package_directory / "models")
    model_file = project.package_directory / "models" / "pixelcnn.py"
    source = model_file.read_text()
    model_file.write_text(source.replace("planes, head_planes)", "planes, head_planes, gain=0.5)"))
    output = project.run("dvc", "repro")
    assert parse_executed_stages(output) == ["fingerprint", "search", "sweep", "report"]
    assert parse_trained_models(output) == ["attention", "conditional"]
    assert (project.read_results().test_nll != original_results.test_nll).all()
    assert set(project.read_results().attempts) == {2}
    names = {run.data.tags["trial"]: run.info.run_name for run in project.open_tracker().search_runs()}
    assert [names[key] for key in project.read_results().trial] == [
        f"omniglot-{model}-2shot-seed0" for model in original_results.index
    ]
    assert all(
        re.fullmatch(r"omniglot-\w+-2shot-seed0 \(\w{6}\)", names[key]) for key in original_results.trial
    )


def test_changed_raw_data_is_prepared_and_invalidates_trials(project, tmp_path):
    def list_finished_flags():
        return [job.is_finished for job in plan_jobs(project.load_params()).values()]

    assert list_finished_flags() == [True, True]
    Glyphs(source="glyphs", characters=3, drawings=6, seed=1).write_raw_files(tmp_path)
    project.environment["PIXELSHOT_DATA"] = str(tmp_path)
    assert parse_executed_stages(project.run("dvc", "repro", "prepare")) == [
        "fingerprint",
        "prepare@omniglot",
    ]
    assert {"sweep", "report"} <= json.loads(project.run("dvc", "status", "--json")).keys()
    assert list_finished_flags() == [False, False]


def test_second_profile_does_not_modify_the_first(project):
    def read_profile_files():
        files = [*project.root.glob("*.*"), *project.root.glob("[or]*/test/**/*")]
        return {file: file.read_bytes() for file in files if file.is_file()}

    original_files = read_profile_files()
    (project.root / "profiles/other").mkdir(parents=True)
    shutil.copy(project.root / "dvc.yaml", project.root / "profiles/other")
    shutil.copytree(project.root / "runs/test", project.root / "runs/other")  # Avoids retraining.
    project.params |= {"profile": "other", "root": "../.."}
    project.environment["PIXELSHOT_DATA"] = "../downloads"  # Relative to the project root.
    del project.experiment["models"]["attention"]
    project.save_params("profiles/other")
    project.run("dvc", "repro", "profiles/other/dvc.yaml")
    assert list(project.read_results("other").index) == ["conditional"]
    assert read_profile_files() == original_files


def test_concurrent_reports_rebuild_deleted_database(project):
    original_results = project.read_results()
    shutil.rmtree(project.root / "runs")
    command = "pixelshot", "report"
    with (
        project.start(*command, fork=True) as first,
        project.start(*command, fork=True) as second,
    ):
        outputs = first.stdout.read() + second.stdout.read()
    assert 0 in (first.returncode, second.returncode), outputs
    assert "Traceback" not in outputs
    pd.testing.assert_frame_equal(project.read_results(), original_results)
    assert project.query_trial_statuses() == FINISHED_STATUSES


def test_repro_stops_at_unknown_setting(tmp_path, glyphs):
    project = Project(tmp_path, glyphs)
    project.experiment["train"]["learning_rat"] = 0.1
    project.save_params()
    output = project.commit_files().run("dvc", "repro", succeeds=False)
    assert "sweep.experiments.omniglot.train.learning_rat: unknown setting" in output
    assert parse_executed_stages(output) == ["fingerprint"]
    assert "Traceback" not in output


def test_repro_stops_at_missing_data(tmp_path, glyphs):
    project = Project(tmp_path, glyphs)
    del project.environment["PIXELSHOT_DATA"]
    output = project.commit_files().run("dvc", "repro", succeeds=False)
    assert f"images_background.zip is not in {project.root / 'data' / 'omniglot'}" in output
    assert parse_executed_stages(output) == ["fingerprint"]


def test_report_names_skipped_experiments(project):
    project.params["prepare"]["photos"] = {"source": "imagenet", "size": 8, "optional": True}
    project.params["sweep"]["experiments"]["flip"] = project.experiment | {
        "data": "photos",
        "task": {"supports": "mirror"},
    }
    project.save_params()
    page = project.root / "reports/test/README.md"

    output = project.run("dvc", "repro")
    assert "Download ILSVRC2012_img_train.tar there from image-net.org" in output
    assert "**flip was not run:** the raw files for photos were not found" in page.read_text(encoding="utf-8")
    assert set(project.read_results().experiment) == {"omniglot"}

    project.environment["PIXELSHOT_EXPERIMENTS"] = "flip"  # A selected experiment requires its data.
    assert parse_executed_stages(project.run("dvc", "repro", succeeds=False)) == ["fingerprint"]

    project.environment["PIXELSHOT_EXPERIMENTS"] = "omniglot"
    project.run("pixelshot", "report")
    assert "**flip was not run:** it was not selected" in page.read_text(encoding="utf-8")


def test_mlflow_model_scores_images_after_project_is_moved(project):
    tracker = project.open_tracker()
    (run,) = tracker.search_runs("params.model = 'attention'")
    assert run.info.artifact_uri.startswith(project.root.as_uri())
    model = load(project.root / "outputs/test/trials/omniglot-attention-2shot-seed0" / WEIGHTS_FILE)
    images, support, _ = checks.sample_random_episodes(model, 3)
    code = f"""
import mlflow
mlflow.set_tracking_uri({tracker.uri!r})
model = mlflow.pyfunc.load_model("runs:/{run.info.run_id}/model")
print(model.predict({{"images": {images.tolist()}, "support": {support.tolist()}}}).nll.tolist())
"""
    nlls = json.loads(project.run(sys.executable, "-c", code).splitlines()[-1])
    assert nlls == pytest.approx((-model.log_prob(images, support)).tolist())


@requires_browser
def test_ui_shows_runs_curves_and_samples(project, tmp_path):
    with serve_project(project) as url, open_page(url) as page:
        trial = page.get_by_role("link", name="omniglot-attention-2shot-seed0")
        expect(trial).to_be_visible()
        expect(page.get_by_role("link", name="omniglot-conditional-2shot-seed0")).to_be_visible()
        expect(
            page.get_by_text(f"{project.read_results().test_nll['attention']:.6f}"[:5]).first
        ).to_be_visible()
        page.screenshot(path=tmp_path / "runs.png")
        trial.click()
        page.get_by_role("tab", name="Model metrics").click()
        expect(page.get_by_text("curve/val_nll").first).to_be_visible()
        expect(page.locator(".scatterlayer path.js-line").first).to_be_visible()
        page.screenshot(path=tmp_path / "curves.png")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("samples.png").first.click()
        page.wait_for_function(
            "[...document.images].some(i => i.src.startsWith('blob:') && i.naturalWidth > 500)"
        )
        page.screenshot(path=tmp_path / "samples.png")


def test_ui_shows_committed_results_in_fresh_clone(fresh_clone_server):
    project = fresh_clone_server.project
    project.params["profile"] = "quick"
    project.save_params()
    tracker = project.open_tracker()
    assert f"/experiments/{tracker.experiment_id}/runs" in fresh_clone_server.url
    committed = pd.read_csv(ROOT / "reports/quick/results.csv").iloc[-1]
    (run,) = tracker.search_runs()
    assert run.data.metrics["test_nll"] == pytest.approx(committed.test_nll, rel=1e-5)
    assert project.query_parent_statuses() == {"quick published": "FINISHED"}
    assert not (project.root / "runs/quick").exists()


def test_report_logs_to_tracking_server(project, fresh_clone_server):
    project.params["sweep"]["tracking_uri"] = fresh_clone_server.url.partition("/#")[0]
    project.save_params()
    original_results = project.read_results()
    project.run("pixelshot", "report")
    assert project.query_trial_statuses() == FINISHED_STATUSES
    tracker = project.open_tracker()
    files = tracker.client.list_artifacts(next(tracker.search_runs()).info.run_id)
    assert {file.path for file in files} == {"model", "samples.png"}
    pd.testing.assert_frame_equal(project.read_results(), original_results)


def test_dvc_experiment_reuses_pulled_trials_and_trains_only_changed_ones(project, tmp_path, glyphs):
    (unused_profile := project.root / "profiles/unused").mkdir(parents=True)
    shutil.copy(project.root / "dvc.yaml", unused_profile)
    (unused_profile / "params.yaml").write_text(
        yaml.safe_dump(project.params | {"profile": "unused", "root": "../.."})
    )
    project.commit_files().run(
        "sh", "-c", f"dvc remote add -d store {tmp_path / 'remote'} && dvc push && git commit -am remote"
    )
    clone = Project(tmp_path / "clone", glyphs)
    shutil.rmtree(clone.root)
    project.run("git", "clone", ".", clone.root)
    clone.environment = project.environment | {"PIXELSHOT_DATA": "../downloads"}  # A copy of the raw files.
    clone.run("dvc", "pull", "dvc.yaml")
    output = clone.run(
        "dvc", "exp", "run", "-S", "+sweep.experiments.omniglot.models.attention.train.learning_rate=1e-5"
    )
    assert "prepare@omniglot" not in parse_executed_stages(output)
    assert parse_trained_models(output) == ["attention"]

    (changes,) = json.loads(
        clone.run("dvc", "metrics", "diff", "--json", "--targets", "outputs/test/metrics.json")
    ).values()
    change = changes["omniglot.attention-2shot.test_nll"]
    nlls = [checkout.read_results().test_nll["attention"] for checkout in (project, clone)]
    assert [change["old"], change["new"]] == pytest.approx(nlls, abs=1e-5)
    assert not any("conditional" in name for name in changes)
    assert f"{change['new']}" in clone.run("dvc", "exp", "show", "--csv")
    assert "omniglot-attention-2shot-seed0.csv" in clone.run("dvc", "plots", "diff", "--json")


def test_custom_model_and_directory_are_reported_without_retraining_other_trials(project):
    rng = np.random.default_rng(0)
    for class_index, photo in product(range(4), range(3)):
        directory = project.root / "my photos" / f"class {class_index}"
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(9, 9, 3), dtype=np.uint8)).save(directory / f"{photo}.png")
    project.params["prepare"]["photos"] = {
        "source": "folders",
        "path": "my photos",
        "kind": "photos",
        "size": 6,
    }
    custom_models = {"custom": {"model": "models:Rows", "architecture": {"planes": 3}}}
    project.params["sweep"]["experiments"]["photos"] = project.experiment | {
        "data": "photos",
        "models": custom_models,
        "seeds": [0, 1],
    }
    project.experiment["models"] |= custom_models
    project.save_params()
    output = project.run("dvc", "repro")
    assert "2 already finished, 3 to train" in output
    page = (project.root / "reports/test/README.md").read_text(encoding="utf-8")
    assert page.count("| **custom** |") == 2
    seed_nlls = project.read_results().query("experiment == 'photos'").test_nll
    assert f"**{seed_nlls.mean():.4f}**" in page
    assert f", sd {seed_nlls.std():.4f}" in page

    custom_models["custom"]["architecture"]["leak"] = 1
    project.save_params()
    output = project.run("pixelshot", "sweep", succeeds=False)
    assert "3 of 5 trials did not finish" in output
    assert "omniglot-custom-2shot-seed0: rejected: the model failed `pixelshot check`" in output

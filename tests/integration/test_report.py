"""The tables and figures of every kind of experiment, with real records and MLflow."""

import re
import shutil
import subprocess

import pandas as pd
import pytest
import yaml
from browser import open_page, requires_browser
from photo_project import read_files
from PIL import Image
from playwright.sync_api import expect
from project import TINY_ARCHITECTURE

from pixelshot.models import load, save
from pixelshot.pipeline.commands.prepare import prepare_data
from pixelshot.pipeline.commands.report import write_report
from pixelshot.pipeline.commands.rescore import rescore_trials
from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.config.params import Sweep
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.planner import Planner, plan_jobs
from pixelshot.pipeline.report.data.archive import Manifest
from pixelshot.pipeline.report.data.grid import Grid
from pixelshot.pipeline.report.render import latex, markdown
from pixelshot.pipeline.training.evaluation import evaluate_model
from pixelshot.pipeline.training.record import SCORES_FILE, WEIGHTS_FILE, Record

TRAIN_SETTINGS = {"steps": 2, "batch_size": 2, "validations": 2, "val_episodes": 2}
TINY_MODEL = {"architecture": TINY_ARCHITECTURE}
BUDGETED_MODEL = {"architecture": {"layers": 3}, "budgets": [20_000, 40_000]}
VMA_MODEL = {"architecture": {"planes": 2, "embedding": 4, "latents": 2, "importance_samples": 3}}
CONTEXT_ARCHITECTURE = {"layers": 3, "planes": 4}
PARAMS = {
    "profile": "test",
    "root": ".",
    "prepare": {
        "omniglot": {"source": "glyphs", "characters": 2, "drawings": 3},
        "mnist": {"source": "digits"},
        "small": {"source": "crops", "size": 6, "photos": 20},
        "large": {"source": "crops", "size": 48, "photos": 20},
    },
    "sweep": {
        "experiments": {
            "omniglot": {
                "data": "omniglot",
                "shots": [1, 2],
                "seeds": [0, 1],
                "models": {"conditional": None, "meta": TINY_MODEL | {"shots": [4]}, "vma": VMA_MODEL},
                "train": TRAIN_SETTINGS,
            },
            "parts": {
                "data": "omniglot",
                "shots": [2, 0, 1],
                "models": {
                    "full": {
                        "model": "context",
                        "architecture": CONTEXT_ARCHITECTURE,
                        "train": {"augment": True},
                    },
                    "ablated": {
                        "model": "context",
                        "architecture": CONTEXT_ARCHITECTURE | {"attention_layers": 0},
                    },
                },
                "train": TRAIN_SETTINGS,
            },
            "mnist": {
                "data": "mnist",
                "task": {"labels": True},
                "shots": [0],
                "models": {"gated": BUDGETED_MODEL, "dense": BUDGETED_MODEL},
                "train": TRAIN_SETTINGS | {"snapshots": 2},
            },
            "flip": {
                "data": ["small", "large"],
                "task": {"supports": "mirror"},
                "shots": [1],
                "models": {"attention": TINY_MODEL},
                "train": TRAIN_SETTINGS,
            },
        }
    },
    "report": {
        "concepts": 2,
        "samples": 1,
        "without_images": ["parts"],
        "weights": ["mnist-gated-20000-seed0", "omniglot-meta-4shot-seed1"],
    },
}


@pytest.fixture(scope="module")
def params(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "params.yaml"
    path.write_text(yaml.safe_dump(PARAMS, sort_keys=False))
    params = load_params(path)
    for name in params.prepare:
        prepare_data(params, name)
    for name, job in plan_jobs(params).items():
        job.run(use_gpu=False, on_progress=lambda curve: None)
        shutil.copytree(job.directory, params.paths.trials / name)
    write_report(params)
    return params


@pytest.fixture(scope="module")
def page_text(params):
    return (params.paths.reports / "README.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def results(params):
    return pd.read_csv(params.paths.reports / "results.csv", dtype={"trial": str})


def test_results_have_row_per_trial_with_published_nll(results):
    assert results.groupby("experiment").size().to_dict() == {
        "flip": 2,
        "mnist": 4,
        "omniglot": 10,
        "parts": 6,
    }
    published_rows = results[results.seed == 0].dropna(subset="paper_nll")
    assert {
        (row.model, row.shots, row.image_size): (row.paper_nll, row.paper_size)
        for row in published_rows.itertuples()
    } == {
        ("attention", 1, 48): (0.90, False),
        ("conditional", 1, 26): (0.077, True),
        ("conditional", 2, 26): (0.077, True),
        ("meta", 4, 26): (0.068, False),
        ("vma", 1, 26): (0.128, False),
        ("vma", 2, 26): (0.123, False),
    }
    mnist = results[results.experiment == "mnist"]
    assert mnist.parameters.to_numpy() == pytest.approx(mnist.budget.to_numpy(), rel=0.1)


def test_results_flag_smaller_model_without_published_nll(results):
    assert results[results.image_size == 6].paper_size.tolist() == [False]


def test_grid_with_different_task_has_no_published_table(results):
    mnist = results[results.experiment == "mnist"]
    assert Grid("mnist", mnist).published_table.title == "Class-conditional MNIST"
    assert Grid("mnist", mnist.assign(labels=False)).published_table is None


def test_planner_rejects_supports_from_ungrouped_test_set(params):
    flip = params.sweep.experiments["flip"].model_copy(update={"task": Task()})
    with pytest.raises(PipelineError, match="not in groups"):
        plan_jobs(params.model_copy(update={"sweep": Sweep(experiments={"flip": flip})}))


def test_bounds_are_marked_and_excluded_from_differences(results, page_text):
    vma = results[(results.model == "vma") & (results.shots == 2)]
    assert set(results[results.is_bound].model) == {"vma"}
    assert f"≤ **{vma.test_nll.mean():.4f}**" in page_text
    assert f"ELBO {vma.test_elbo_nll.mean():.4f}" in page_text
    assert "from 3 importance samples" in page_text
    assert "Variational" not in page_text.partition("### Against Conditional")[2].partition("###")[0]


def test_differences_are_paired_by_budget(results, page_text):
    nll = results.set_index(["model", "budget"]).sort_index().test_nll
    row = page_text.partition("### Against Gated")[2].partition("| DensePixelCNN")[2].partition("\n")[0]
    differences = [float(cell.split("±")[0]) for cell in row.split("|")[1:-1]]
    assert differences == pytest.approx((nll["dense"] - nll["gated"]).tolist(), abs=6e-5)


def test_multi_shot_trial_has_row_per_shot_count(params, results):
    rows = results[results.entrant == "full"]
    assert (rows.shots.tolist(), rows.trial.nunique(), set(rows.trained_shots)) == ([0, 1, 2], 1, {2})
    model = load(params.paths.trials / "parts-omniglot-full-2shot-seed0" / WEIGHTS_FILE)
    dataset = Dataset.open(params.paths.get_dataset_directory("omniglot"))
    expected_nlls = [
        evaluate_model(model, EpisodeSampler(dataset, "test", shots, Task())).nll.mean() for shots in range(3)
    ]
    assert rows.test_nll.tolist() == pytest.approx(expected_nlls, rel=1e-5)


def test_model_aliases_use_first_as_baseline_and_mark_augmentation(results, page_text):
    section = page_text.partition("## parts")[2]
    assert "| **Context PixelCNN (full)** ‡ |" in section
    assert "| **Context PixelCNN (ablated)** |" in section
    row = (
        section.partition("### Against Context PixelCNN (full)")[2].partition("(ablated) |")[2].split("|")[:3]
    )
    nll = results.set_index(["entrant", "shots"]).sort_index().test_nll
    assert [float(cell.split("±")[0]) for cell in row] == pytest.approx(
        (nll["ablated"] - nll["full"]).tolist(), abs=6e-5
    )


def test_mnist_intervals_are_over_images(params, results):
    nlls = (
        pd.read_csv(params.paths.trials / "mnist-gated-20000-seed0" / SCORES_FILE)
        .query("split == 'test'")
        .nll
    )
    row = results[(results.model == "gated") & (results.budget == 20_000)]
    assert row.test_ci95.item() == pytest.approx(1.972 * nlls.sem(), rel=1e-2)


def test_every_figure_is_written_and_linked(params, page_text):
    figures = sorted(path.name for path in (params.paths.reports / "figures").iterdir())
    assert figures == [
        *("dense-blocks.png", "dense-layer.png"),
        *(
            f"flip-{size}-{kind}"
            for size in (48, 6)
            for kind in ("attention.gif", "attention.png", "samples.png")
        ),
        "flip-curves.png",
        *("mnist-28-samples.png", "mnist-28-training.png", "mnist-curves.png", "mnist-scaling.png"),
        *("omniglot-26-samples.png", "omniglot-curves.png", "omniglot-scaling.png"),
        *("parts-curves.png", "parts-scaling.png"),
    ]
    assert all(f"](figures/{name})" in page_text for name in figures)
    assert Image.open(params.paths.reports / "figures/flip-6-attention.gif").n_frames == 6 * 6


def test_report_archives_every_record(params, results):
    records = [Record.read(directory) for directory in (params.paths.reports / "records").iterdir()]
    assert {record.key for record in records} == set(results.trial)
    scores = pd.read_csv(params.paths.reports / "records/mnist-gated-20000-seed0" / SCORES_FILE)
    assert scores.nll.mean() == pytest.approx(results.query("model == 'gated'").test_nll.iloc[0], rel=1e-5)


@pytest.fixture
def archive_params(params, tmp_path):
    """A project with only a copy of the report: no dataset, trial store or MLflow database."""
    shutil.copytree(params.paths.reports, tmp_path / "reports/test")
    return params.model_copy(update={"root": tmp_path})


def select_experiment(params, name):
    return params.model_copy(update={"sweep": Sweep(experiments={name: params.sweep.experiments[name]})})


def test_archive_reproduces_report(params, archive_params):
    for name in ("README.md", "results.csv", "tables.tex", "report.html", "figures/mnist-curves.png"):
        (archive_params.paths.reports / name).unlink()
    write_report(archive_params, from_archive=True)
    assert read_files(archive_params.paths.reports) == read_files(params.paths.reports)


def test_new_trial_is_archived_and_counted_as_attempt(archive_params, results):
    for name in ("flip-small-attention-1shot-seed0", "omniglot-vma-2shot-seed1"):
        shutil.rmtree(archive_params.paths.archive / name)
    for name in ("small", "large", "mnist"):
        prepare_data(archive_params, name)
    for job in (
        Planner(archive_params, "flip").plan_grid()[0],
        Planner(archive_params, "mnist").plan_grid()[0],
    ):
        job.run(use_gpu=False, on_progress=lambda curve: None)
    assert "> **Not run:** `omniglot-vma-2shot-seed1`." in write_report(archive_params, from_archive=True)
    new_results = pd.read_csv(archive_params.paths.reports / "results.csv")
    assert len(new_results) == len(results) - 1
    assert new_results[new_results.attempts == 2].model.tolist() == ["attention", "gated"]
    # The weights that generated this figure were replaced.
    assert not (archive_params.paths.reports / "figures/mnist-28-samples.png").exists()
    assert (archive_params.paths.reports / "figures/flip-48-samples.png").exists()


def test_sample_sheet_combines_archived_and_new_weights(archive_params):
    prepare_data(archive_params, "mnist")
    for directory in archive_params.paths.archive.glob("mnist-*"):
        if directory.name != "mnist-gated-20000-seed0":
            shutil.rmtree(directory)
    dense = next(job for job in Planner(archive_params, "mnist").plan_grid() if job.trial.model == "dense")
    dense.run(use_gpu=False, on_progress=lambda curve: None)
    write_report(select_experiment(archive_params, "mnist"), from_archive=True)
    (samples,) = (
        figure for figure in Manifest.read(archive_params).pictures["mnist"] if figure.kind == "samples"
    )
    assert samples.models == ["gated", "dense"]


def test_note_is_rendered_as_plain_text(archive_params):
    settings = archive_params.report.model_copy(update={"notes": {"mnist": "# Half *trained*\n<b>so far"}})
    params = select_experiment(archive_params, "mnist").model_copy(update={"report": settings})
    write_report(params, from_archive=True)
    assert " # Half *trained* &lt;b&gt;so far</p>" in (
        archive_params.paths.reports / "report.html"
    ).read_text("utf-8")


def test_rescore_accepts_archived_weights_and_rejects_modified_weights(archive_params):
    assert {result.name: result.passed for result in rescore_trials(archive_params, [])} == dict.fromkeys(
        archive_params.report.weights, True
    )
    model = load(path := archive_params.paths.archive / "mnist-gated-20000-seed0" / WEIGHTS_FILE)
    model.skips.bias.data += 0.1
    save(model, path)
    Record.read(path.parent).model_copy(update={"weights_sha256": None}).write(path.parent)
    assert [result.passed for result in rescore_trials(archive_params, [path.parent.name])] == [False]
    with pytest.raises(PipelineError, match="mnist-dense-20000-seed0 has no archived weights"):
        next(rescore_trials(archive_params, ["mnist-dense-20000-seed0"]))


def test_report_rejects_records_with_different_data_fingerprints(archive_params):
    path = archive_params.paths.archive / "mnist-dense-20000-seed0/record.json"
    path.write_text(path.read_text().replace('"data_fingerprint": "', '"data_fingerprint": "other'))
    with pytest.raises(PipelineError, match="were scored on different data"):
        write_report(archive_params, from_archive=True)


def test_shown_on_never_falls_back_to_training_dataset(params, archive_params):
    def list_figures(dataset_name, from_archive):
        settings = archive_params.report.model_copy(update={"shown_on": {"mnist": [dataset_name]}})
        write_report(archive_params.model_copy(update={"report": settings}), from_archive)
        return sorted(path.name for path in (archive_params.paths.reports / "figures").glob("mnist-28-*"))

    for directory in archive_params.paths.archive.iterdir():
        if directory.name != "mnist-gated-20000-seed0":
            shutil.rmtree(directory)
    assert list_figures("omniglot", from_archive=True) == []
    shutil.copytree(
        params.paths.trials / "mnist-gated-20000-seed0",
        archive_params.paths.trials / "mnist-gated-20000-seed0",
    )
    for name in ("mnist", "omniglot"):
        prepare_data(archive_params, name)
    assert list_figures("omniglot", from_archive=False) == []  # The image size differs.
    assert list_figures("mnist", from_archive=False) == ["mnist-28-samples.png"]


def test_removed_experiment_keeps_records_and_has_no_table(params, archive_params):
    assert "MNIST" not in write_report(select_experiment(archive_params, "flip"), from_archive=True)
    assert read_files(archive_params.paths.archive) == read_files(params.paths.archive)
    assert (archive_params.paths.reports / "figures/mnist-28-samples.png").exists()


def test_images_are_hidden_for_private_or_removed_experiments(params):
    is_hidden = {name: params.hides_images(name) for name in ("mnist", "parts", "removed")}
    assert is_hidden == {"mnist": False, "parts": True, "removed": True}


def test_demo_results_are_marked_not_comparable(page_text):
    assert "| 0.077 | not comparable: demo data |" in page_text
    assert "| 0.068 | not comparable: demo data, another size of model |" in page_text
    assert "| Meta beats Conditional | **not run** |" in page_text  # The models have no shot count in common.
    assert (
        "| Espinosa Zarlenga et al. | 3 | Samples as training goes on | [mnist-28-training.png]" in page_text
    )


@requires_browser
def test_html_report_is_complete_and_self_contained(params, page_text, tmp_path):
    html_path = shutil.copy(params.paths.reports / "report.html", tmp_path / "report.html")
    with open_page(html_path.as_uri()) as browser_page:
        assert browser_page.title() == "Results of the test profile"
        assert browser_page.locator("table").count() == page_text.count("\n| --- |")
        widths = browser_page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == page_text.count("\n![")
        assert min(widths) > 0
        browser_page.get_by_role("link", name="dense-layer.png").click()
        expect(browser_page.locator("img:target")).to_be_in_viewport()
        with browser_page.expect_download() as download:
            browser_page.get_by_role("link", name="results.csv").click()
        assert download.value.path().read_bytes() == (params.paths.reports / "results.csv").read_bytes()


def test_latex_contains_main_tables_and_notes(params, results):
    latex_text = (params.paths.reports / "tables.tex").read_text(encoding="utf-8")
    row = results.query("model == 'dense'").iloc[0]
    assert rf"\textbf{{{row.test_nll:.4f}}} $\pm$ {row.test_ci95:.4f}" in latex_text
    assert re.findall(r"caption{(.*)}", latex_text)[:2] == ["Few-shot Omniglot", "Few-shot Omniglot: Table 2"]
    assert r"$\dagger$ Not the paper's size" in latex_text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_special_characters(params, tmp_path):
    name = markdown.escape(r"[\input{x} 5% $a_b^c$ & #1 ~<|>")
    escaped_table = latex.render_latex(
        [f"## {name}\n\n{markdown.render_table([name], [[name], [name]])}\n\n{name}"]
    )
    body = (params.paths.reports / "tables.tex").read_text(encoding="utf-8") + escaped_table
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}%s\end{document}"
    (tmp_path / "paper.tex").write_text(document % body, encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert process.returncode == 0, process.stdout.decode()


def test_failure_preserves_previous_report(params, page_text, monkeypatch):
    original_paths = sorted(params.paths.reports.rglob("*"))
    monkeypatch.setattr("pixelshot.pipeline.report.figures.builder.load", lambda path: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_report(params)
    assert sorted(params.paths.reports.rglob("*")) == original_paths
    assert (params.paths.reports / "README.md").read_text(encoding="utf-8") == page_text

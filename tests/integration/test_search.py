"""A hyperparameter search on the real Ray and MLflow."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
import yaml
from project import Project, read_until

from pixelshot.pipeline.jobs.planner import plan_jobs


def test_search_stops_trials_early_resumes_after_sigint_and_prints_best_settings(tmp_path, glyphs):
    project = Project(tmp_path, glyphs).prepare_dataset().create_database()
    project.experiment["train"] |= {"steps": 100, "validations": 10, "val_episodes": 8}
    rates = [0.02, 0.01, 1e30, 1e-7, 1e-8]
    project.configure_search(asha=True, space={"model": "conditional", "train": {"learning_rate": rates}})
    # A search must not read the test split: scoring these out-of-range pixels would raise an error.
    test_images_path = project.root / "outputs/test/sets/omniglot/test/images.npy"
    np.save(test_images_path, np.full_like(np.load(test_images_path), 9))
    project.enable_parallel_trials()
    with project.start("pixelshot", "search") as search:
        interrupted_output = read_until(search, ": finished")
        os.killpg(search.pid, signal.SIGINT)
        interrupted_output += search.stdout.read()
    assert search.returncode != 0, interrupted_output
    output = project.run("pixelshot", "search")
    assert (interrupted_output + output).count(": finished") <= 2

    outcomes = pd.read_csv(project.root / "outputs/test/searches/rate.csv").set_index("train.learning_rate")
    assert outcomes.ending[[1e30, 1e-7, 1e-8]].tolist() == ["diverged", "stopped", "stopped"]
    assert outcomes.steps_done[[1e-7, 1e-8]].tolist() == [20, 20]
    assert sorted(status for _, status in project.query_trial_statuses()) == ["FAILED"] + 4 * ["FINISHED"]
    assert project.query_parent_statuses() == {"test search rate": "FINISHED"}

    best_yaml = (project.root / "outputs/test/searches/rate.yaml").read_text()
    assert best_yaml in output
    project.experiment["models"] = yaml.safe_load(best_yaml)
    project.save_params()
    (job,) = plan_jobs(project.load_params()).values()
    assert job.trial.key == outcomes.query("ending == 'finished'").trial.iloc[0]
    # The sweep's job does score the test split, which shows that the search would have failed on it.
    with pytest.raises(ValueError, match=r"from 0 to 1\b.* 9"):
        job.run(use_gpu=False, on_progress=lambda curve: None)

"""A project with two minimal trials on 4x4 photos, trained in process."""

import json
import os
import shutil

import numpy as np
import yaml
from PIL import Image
from project import TINY_ARCHITECTURE

from pixelshot.pipeline.commands.prepare import prepare_data
from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.jobs import dvc_sync
from pixelshot.pipeline.jobs.planner import plan_jobs

FIRST_TRIAL, SECOND_TRIAL = "first-photos-conditional-1shot-seed0", "second-photos-context-2shot-seed0"
TRAIN_SETTINGS = {"steps": 2, "batch_size": 2, "validations": 1, "val_episodes": 2}
SETTINGS = {
    "profile": "test",
    "root": ".",
    "prepare": {"photos": {"source": "folders", "path": "photos", "kind": "photos", "size": 4}},
    "sweep": {
        "experiments": {
            "first": {
                "data": "photos",
                "shots": [1],
                "models": {"conditional": {"architecture": TINY_ARCHITECTURE}},
                "train": TRAIN_SETTINGS,
            },
            "second": {
                "data": "photos",
                "shots": [1, 2],
                "models": {"context": {"architecture": {"layers": 3, "planes": 4}}},
                "train": TRAIN_SETTINGS,
            },
        }
    },
    "report": {"concepts": 1, "samples": 1, "weights": [FIRST_TRIAL, SECOND_TRIAL]},
}


def override_settings(params, overrides):
    """Return SETTINGS as Params, with `overrides` applied by dotted path. A value of None removes the key."""
    settings = json.loads(json.dumps(SETTINGS)) | {"root": params.root}
    for path, value in overrides.items():
        *parents, key = path.split(".")
        section = settings
        for parent in parents:
            section = section[parent]
        section[key] = value
        if value is None:
            del section[key]
    return Params.model_validate(settings)


def train_grid(params):
    jobs = plan_jobs(params).values()
    for job in jobs:
        job.run(use_gpu=False, on_progress=lambda curve: None)
    dvc_sync.export_trials(params.paths, jobs)


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def truncate_file(path):
    os.truncate(path, path.stat().st_size - 30)


def create_trained_project(root):
    """Prepare a dataset of random photos under `root`, train both trials, and return the Params."""
    rng = np.random.default_rng(0)
    for class_index, photo_index in np.ndindex(4, 4):
        (directory := root / "photos" / str(class_index)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(9, 9, 3), dtype=np.uint8)).save(
            directory / f"{photo_index}.png"
        )
    (root / "params.yaml").write_text(yaml.safe_dump(SETTINGS))
    params = load_params(root / "params.yaml")
    prepare_data(params, "photos")
    train_grid(params)
    return params


def copy_project(params, destination):
    return params.model_copy(update={"root": shutil.copytree(params.root, destination)})

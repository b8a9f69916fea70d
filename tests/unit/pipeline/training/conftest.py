import pytest

from pixelshot.models.factory import resolve_recipe
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.training.record import Trial
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.training.trial import run_trial


@pytest.fixture(scope="session")
def run_small_trial(glyphs):
    """A function that runs a 2-shot trial on the CPU. Extra keywords override the `train` settings."""
    default_settings = {"steps": 40, "batch_size": 4, "validations": 2, "learning_rate": 0.02}

    def run_in_directory(directory, on_progress=lambda curve: None, *, save_figure=False, **settings):
        trial = Trial(
            experiment="test",
            recipe=resolve_recipe("attention", shots=2, layers=2, planes=8, encoder_planes=4),
            shots=2,
            seed=0,
            train=TrainingConfig(**default_settings | settings),
            dataset="glyphs",
            data_fingerprint="",
            code_fingerprint="",
        )
        dataset = Dataset.open(glyphs)
        with pytest.MonkeyPatch.context() as patch:
            if not save_figure:  # Sampling the figure takes a third of such a trial's time.
                patch.setattr("pixelshot.pipeline.training.trial._save_sample_figure", lambda *_: None)
            return run_trial(trial, dataset, directory, commit="", use_gpu=False, on_progress=on_progress)

    return run_in_directory

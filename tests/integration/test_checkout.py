"""DVC stages run the source code of the snapshot that contains them."""

from project import Project

from pixelshot.pipeline.training.record import read_records


def test_queued_experiments_train_the_source_code_of_their_snapshots(tmp_path, glyphs):
    project = Project(tmp_path, glyphs).install_source_code()
    project.environment["PIXELSHOT_DATA"] = str(tmp_path / "downloads")
    del project.experiment["models"]["attention"]
    project.save_params()
    project.commit_files()
    model_file = project.root / "models/pixelcnn.py"
    original_source = model_file.read_text()
    # The record's parameter count is computed in Ray's worker.
    patch = """
import functools, torch
_original_init = PixelCNN.__init__
def _add_parameter(self, *args, **kwargs):
    _original_init(self, *args, **kwargs)
    self.extra = torch.nn.Parameter(torch.zeros({size}))
PixelCNN.__init__ = functools.wraps(_original_init)(_add_parameter)
"""
    sizes = {"small": 1, "large": 1001}
    for name, size in sizes.items():
        model_file.write_text(original_source + patch.format(size=size))
        project.run("dvc", "exp", "run", "--queue", "--name", name, "sweep")
    model_file.write_text("raise RuntimeError('the live checkout was imported')")
    project.run("dvc", "exp", "run", "--run-all")

    parameter_counts = {}
    for name in sizes:
        project.run("dvc", "get", ".", "outputs/test/trials", "--rev", name, "--out", tmp_path / name)
        (record,) = read_records(tmp_path / name).values()
        parameter_counts[name] = record.parameters
    assert parameter_counts["large"] - parameter_counts["small"] == 1000

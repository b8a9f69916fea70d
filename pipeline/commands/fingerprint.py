"""The fingerprint command: hash the raw data and the installed code, which DVC cannot track directly."""

import json

from pixelshot.models.catalog import get_module_name
from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.jobs import dvc_sync
from pixelshot.pipeline.jobs.selection import describe_inputs, get_selected_experiments, locate_raw_files
from pixelshot.pipeline.utils import fingerprints
from pixelshot.pipeline.utils.files import write_atomically
from pixelshot.pipeline.utils.locks import acquire_lock

STAGE_MODULES = {
    "search": "pixelshot.pipeline.commands.search",
    "sweep": "pixelshot.pipeline.commands.sweep",
    "report": "pixelshot.pipeline.commands.report",
}


def write_fingerprints(params: Params) -> None:
    """Write one fingerprint file for each later stage to depend on. Missing required data is an error."""
    stages = {
        f"prepare-{name}": describe_inputs(params, name, locate_raw_files(params, name))
        for name in params.prepare
    }
    model_hashes = {model: fingerprints.hash_code(get_module_name(model)) for model in params.sweep.models}
    for stage, module in STAGE_MODULES.items():
        stages[stage] = {
            "code": fingerprints.hash_code(module),
            "chosen": ",".join(get_selected_experiments(params)),
        } | model_hashes
    with acquire_lock(params.paths.get_lock_path("fingerprint"), "computing fingerprints"):
        with write_atomically(params.paths.outputs / "fingerprints") as directory:
            directory.mkdir()
            for stage, fingerprint in stages.items():
                (directory / f"{stage}.json").write_text(json.dumps(fingerprint, indent=2) + "\n")
        dvc_sync.import_outputs(params.paths)

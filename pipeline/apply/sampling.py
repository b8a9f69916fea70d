"""Sampling and completing images, conditioned on a support set."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from pixelshot.models.base import DensityModel
from pixelshot.pipeline.apply import DEFAULT_MODEL
from pixelshot.pipeline.apply.inputs import AnyPath, Inputs, Paths, find_duplicates, translate_errors
from pixelshot.pipeline.apply.outputs import (
    PreprocessedWriter,
    has_file_suffix,
    validate_outputs,
    write_figure,
    write_images,
)
from pixelshot.pipeline.apply.visualization import render_contact_sheet
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.mosaics import convert_to_rgb

MAX_SAMPLES = 1024
MASK_COLOUR = (0.8, 0.88, 1.0)  # On a contact sheet, the RGB of the rows that the model completes.


@translate_errors()
def sample(
    support: Paths = (),
    *,
    count: int = 16,
    seed: int = 0,
    temperature: float = 1.0,
    model: DensityModel | AnyPath = DEFAULT_MODEL,
    orders: int = 1,
    label: int | None = None,
    out: AnyPath | None = None,
    seen: AnyPath | None = None,
    overwrite: bool = False,
) -> Tensor:
    """Sample images conditioned on a support set.

    Args:
        support: The support set: image files, or directories of them.
        count: The number of samples, from 1 to `MAX_SAMPLES`.
        seed: The seed of the sampling noise.
        temperature: The divisor of the log-probabilities. Values below 1 reduce diversity.
        model: A model, the path of a weights file, or the name of a pretrained model.
        orders: The number of scan orders to mix, up to 8.
        label: The class index, for a class-conditional model only.
        out: A .png path for one contact sheet, or a directory for one file per image. None writes neither.
        seen: A directory in which to save the preprocessed input images.
        overwrite: Whether to replace existing output files. Inputs are never replaced.

    Returns:
        The samples, uint8 [count,C,H,W].

    Raises:
        PipelineError: If an argument is invalid, an input is unreadable or an output cannot be written.
    """
    inputs = Inputs(model, label, orders)
    support_files = inputs.find_support_files(support)
    preprocessed_writer = PreprocessedWriter(inputs, seen, support=support_files)
    sample_writer = SampleWriter(inputs, out, "sample", count)
    validate_outputs([*preprocessed_writer.paths, *sample_writer.paths], inputs.paths, overwrite)

    support_images = inputs.read_images(support_files)
    samples = inputs.model.sample(count, support_images, label=label, seed=seed, temperature=temperature)
    preprocessed_writer.write(support=support_images)
    sample_writer.write(samples, input_blocks=[convert_to_rgb(support_images, inputs.model.levels)])
    return samples


@translate_errors()
def complete(
    image: AnyPath,
    support: Paths = (),
    *,
    rows: int | None = None,
    count: int = 8,
    seed: int = 0,
    temperature: float = 1.0,
    model: DensityModel | AnyPath = DEFAULT_MODEL,
    label: int | None = None,
    out: AnyPath | None = None,
    seen: AnyPath | None = None,
    overwrite: bool = False,
) -> Tensor:
    """Keep the top rows of an image, and sample the remaining rows conditioned on a support set.

    Args:
        image: The image file to complete.
        support: The support set: image files, or directories of them.
        rows: The number of rows to keep, at the model's resolution. Defaults to H // 2.
        count: The number of completions, from 1 to `MAX_SAMPLES`.
        seed: The seed of the sampling noise.
        temperature: The divisor of the log-probabilities. Values below 1 reduce diversity.
        model: A model, the path of a weights file, or the name of a pretrained model.
        label: The class index, for a class-conditional model only.
        out: A .png path for one contact sheet, or a directory for one file per image. None writes neither.
        seen: A directory in which to save the preprocessed input images.
        overwrite: Whether to replace existing output files. Inputs are never replaced.

    Returns:
        The completions, uint8 [count,C,H,W].

    Raises:
        PipelineError: If the model does not generate in raster order, an argument is invalid, an input is
            unreadable or an output cannot be written.
    """
    inputs = Inputs(model, label)
    autoregressive_model = inputs.require_autoregressive_model("complete an image")
    rows = autoregressive_model.shape[1] // 2 if rows is None else rows
    if Path(image).is_dir():
        raise PipelineError(f"image {image} is a directory; expected one image file to complete")
    query_files, support_files = inputs.find_files(image), inputs.find_support_files(support)
    preprocessed_writer = PreprocessedWriter(inputs, seen, images=query_files, support=support_files)
    sample_writer = SampleWriter(inputs, out, "completion", count)
    validate_outputs([*preprocessed_writer.paths, *sample_writer.paths], inputs.paths, overwrite)

    query = inputs.read_images(query_files, prefix_rows=rows)
    support_images = inputs.read_images(support_files)
    completions = autoregressive_model.complete(
        query.expand(count, -1, -1, -1), rows, support_images, label=label, seed=seed, temperature=temperature
    )
    find_duplicates(query_files, query, support_files, support_images)
    preprocessed_writer.write(images=query, support=support_images)
    masked_query = convert_to_rgb(query, inputs.model.levels).copy()
    masked_query[:, rows:] = MASK_COLOUR
    support_block = convert_to_rgb(support_images, inputs.model.levels)
    sample_writer.write(completions, input_blocks=[support_block, masked_query])
    return completions


class SampleWriter:
    """Writes samples as one contact sheet or as one file each. Does nothing if `out` is None."""

    def __init__(self, inputs: Inputs, out: AnyPath | None, stem: str, count: int) -> None:
        if not 0 < count <= MAX_SAMPLES:
            raise PipelineError(f"count must be from 1 to {MAX_SAMPLES}, not {count}")
        self.reader = inputs.reader
        self.is_sheet = out is not None and Path(out).suffix.lower() == ".png"
        if out is None:
            self.paths = []
        elif self.is_sheet:
            self.paths = [Path(out)]
        elif has_file_suffix(out):
            raise PipelineError(f"--out must end in .png for a contact sheet, or be a directory; got {out}")
        else:
            self.paths = [Path(out, f"{stem}-{i:0{len(str(count))}}.png") for i in range(1, count + 1)]

    def write(self, samples: Tensor, input_blocks: Sequence[np.ndarray]) -> None:
        """Write `samples` [N,C,H,W]. A contact sheet shows `input_blocks`, each RGB [M,H,W,3], above them."""
        if self.is_sheet:
            sample_block = convert_to_rgb(samples.cpu(), self.reader.levels)
            write_figure(render_contact_sheet([*input_blocks, sample_block]), self.paths[0])
        elif self.paths:
            write_images(self.reader, samples, self.paths)

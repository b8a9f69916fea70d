"""Scoring query images against one support set, and classifying them against several."""

import math
from pathlib import Path
from typing import NamedTuple

import torch

from pixelshot.models.base import DensityModel
from pixelshot.pipeline.apply import DEFAULT_MODEL
from pixelshot.pipeline.apply.inputs import (
    AnyPath,
    Inputs,
    Paths,
    emit_warning,
    find_duplicates,
    normalize_paths,
    translate_errors,
)
from pixelshot.pipeline.apply.outputs import (
    PreprocessedWriter,
    derive_output_paths,
    validate_outputs,
    write_figure,
)
from pixelshot.pipeline.apply.visualization import render_nll_map
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.image_files import require_subdirectories


class Score(NamedTuple):
    """The negative log-likelihood of one query image.

    Attributes:
        path: The image file.
        nll: The NLL of the image, in nats.
        nats_per_dim: `nll` divided by C * H * W.
        bits_per_dim: `nats_per_dim` in bits.
        among_supports: Whether a support image has the same pixels after preprocessing.
    """

    path: Path
    nll: float
    nats_per_dim: float
    bits_per_dim: float
    among_supports: bool


class Classification(NamedTuple):
    """The predicted class of one query image.

    Attributes:
        path: The image file.
        likeliest: The name of the most probable class.
        probabilities: The posterior probability of each class, under a uniform prior.
        among_supports: Whether a support image of any class has the same pixels after preprocessing.
    """

    path: Path
    likeliest: str
    probabilities: dict[str, float]
    among_supports: bool


@translate_errors()
@torch.no_grad()
def score(
    images: Paths,
    support: Paths = (),
    *,
    model: DensityModel | AnyPath = DEFAULT_MODEL,
    orders: int = 1,
    label: int | None = None,
    maps: AnyPath | None = None,
    seen: AnyPath | None = None,
    overwrite: bool = False,
) -> list[Score]:
    """Compute the NLL of each query image, conditioned on a support set.

    Emits a `Caveat` if a query duplicates a support image, or if the model only bounds the NLL.

    Args:
        images: The queries: image files, or directories of them.
        support: The support set: image files, or directories of them.
        model: A model, the path of a weights file, or the name of a pretrained model.
        orders: The number of scan orders to mix, up to 8.
        label: The class index, for a class-conditional model only.
        maps: A directory in which to save a per-pixel NLL map of each query. Needs an autoregressive model.
        seen: A directory in which to save the preprocessed input images.
        overwrite: Whether to replace existing output files. Inputs are never replaced.

    Returns:
        One `Score` per query.

    Raises:
        PipelineError: If an argument is invalid, an input is unreadable or an output cannot be written.
    """
    inputs = Inputs(model, label, orders)
    map_model = None if maps is None else inputs.require_autoregressive_model("write --maps")
    query_files, support_files = inputs.find_files(images), inputs.find_support_files(support)
    preprocessed_writer = PreprocessedWriter(inputs, seen, images=query_files, support=support_files)
    map_paths = derive_output_paths(query_files, maps)
    validate_outputs([*preprocessed_writer.paths, *map_paths.values()], inputs.paths, overwrite)

    queries, support_images = inputs.read_images(query_files), inputs.read_images(support_files)
    nlls = -inputs.model.log_prob(queries, support_images, label=label)
    _warn_if_bound(inputs.model)
    duplicate_flags = find_duplicates(query_files, queries, support_files, support_images)
    preprocessed_writer.write(images=queries, support=support_images)
    if map_model is not None:
        nll_maps = map_model.surprise(queries, support_images, label=label)  # [N,H,W]
        for file, query, nll_map in zip(query_files, queries, nll_maps, strict=True):
            write_figure(render_nll_map(query, nll_map, map_model.levels), map_paths[file])
    dimension_count = math.prod(inputs.model.shape)
    return [
        Score(file, nll, nll / dimension_count, nll / dimension_count / math.log(2), is_duplicate)
        for file, nll, is_duplicate in zip(query_files, nlls.tolist(), duplicate_flags, strict=True)
    ]


@translate_errors()
@torch.no_grad()
def classify(
    images: Paths,
    classes: Paths,
    *,
    model: DensityModel | AnyPath = DEFAULT_MODEL,
    orders: int = 1,
    label: int | None = None,
    seen: AnyPath | None = None,
    overwrite: bool = False,
) -> list[Classification]:
    """Assign each query image to the class whose support set gives it the highest likelihood.

    Emits a `Caveat` if a query duplicates a support image, or if the model only bounds the NLL.

    Args:
        images: The queries: image files, or directories of them.
        classes: One directory of support images per class, or one directory with a subdirectory per class.
        model: A model, the path of a weights file, or the name of a pretrained model.
        orders: The number of scan orders to mix, up to 8.
        label: The class index, for a class-conditional model only.
        seen: A directory in which to save the preprocessed input images.
        overwrite: Whether to replace existing output files. Inputs are never replaced.

    Returns:
        One `Classification` per query.

    Raises:
        PipelineError: If there are fewer than two classes, an argument is invalid, an input is unreadable or
            an output cannot be written.
    """
    inputs = Inputs(model, label, orders)
    query_files = inputs.find_files(images)
    class_paths = _resolve_classes(inputs, normalize_paths(classes))
    files_by_class = {name: inputs.find_support_files(path) for name, path in class_paths.items()}
    support_files = [file for files in files_by_class.values() for file in files]
    preprocessed_writer = PreprocessedWriter(inputs, seen, images=query_files, support=support_files)
    validate_outputs(preprocessed_writer.paths, inputs.paths, overwrite)

    queries, support_images = inputs.read_images(query_files), inputs.read_images(support_files)
    support_sets = support_images.split([len(files) for files in files_by_class.values()])
    log_probs = [inputs.model.log_prob(queries, support, label=label) for support in support_sets]
    posteriors = torch.stack(log_probs, dim=1).double().softmax(1)  # [N,classes]
    _warn_if_bound(inputs.model)
    duplicate_flags = find_duplicates(query_files, queries, support_files, support_images)
    preprocessed_writer.write(images=queries, support=support_images)
    names = list(files_by_class)
    return [
        Classification(
            file, names[int(row.argmax())], dict(zip(names, row.tolist(), strict=True)), is_duplicate
        )
        for file, row, is_duplicate in zip(query_files, posteriors, duplicate_flags, strict=True)
    ]


def _resolve_classes(inputs: Inputs, paths: list[Path]) -> dict[str, Path]:
    """Map class names to paths. The names are the base names or, if any two collide, the paths."""
    if len(paths) == 1 and paths[0].is_dir():
        parent, files = paths[0], inputs.find_files(paths)
        require_subdirectories(parent, files)
        paths = list(dict.fromkeys(parent / file.relative_to(parent).parts[0] for file in files))
    if len(set(paths)) < 2:
        raise PipelineError(
            f"classification requires at least two classes, not {len(set(paths))}; pass one directory per "
            "class, or one directory with a subdirectory per class"
        )
    path_by_name = {path.resolve().name if path.name in ("", "..") else path.name: path for path in paths}
    return path_by_name if len(path_by_name) == len(paths) else {str(path): path for path in paths}


def _warn_if_bound(model: DensityModel) -> None:
    if model.is_bound:
        emit_warning("this model has no exact NLL, so the results are computed from an upper bound")

"""The commands that operate on image files: score, sample, complete, classify and train."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pixelshot.pipeline import apply
from pixelshot.pipeline.cli.terminal import format_messages, print_csv, print_message

app = typer.Typer()

Images = Annotated[list[Path], typer.Argument(help="Query image files, or directories of them.")]
Support = Annotated[
    list[Path] | None, typer.Option(help="A support image, or a directory of them. Repeatable.")
]
Model = Annotated[str, typer.Option(help="A weights file, or the name of a pretrained model.")]
Orders = Annotated[int, typer.Option(help="The number of scan orders to mix, up to 8.")]
Label = Annotated[
    int | None, typer.Option(min=0, max=2**32, help="The class index, for a class-conditional model.")
]
Seen = Annotated[Path | None, typer.Option(help="A directory in which to save the preprocessed images.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs, never inputs.")]
Out = Annotated[Path, typer.Option(help="A .png path for a contact sheet, or a directory for one file each.")]
Count = Annotated[int, typer.Option(help="The number of images to sample.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The random seed.")]
Temperature = Annotated[float, typer.Option(help="Sampling temperature; below 1 reduces diversity.")]
MAX_LISTED_CLASSES = 20


@app.command()
@format_messages()
def score(
    images: Images,
    support: Support = None,
    model: Model = apply.DEFAULT_MODEL,
    orders: Orders = 1,
    label: Label = None,
    maps: Annotated[Path | None, typer.Option(help="A directory for per-pixel NLL maps.")] = None,
    seen: Seen = None,
    overwrite: Overwrite = False,
) -> None:
    """Print each image's NLL given the support set, as CSV."""
    scores = apply.score(
        images,
        support or (),
        model=model,
        orders=orders,
        label=label,
        maps=maps,
        seen=seen,
        overwrite=overwrite,
    )
    columns = ("path", "nll", "nats_per_dim", "bits_per_dim")
    print_csv(columns, ([getattr(row, column) for column in columns] for row in scores))


@app.command()
@format_messages()
def sample(
    support: Support = None,
    out: Out = Path("samples.png"),
    count: Count = 16,
    seed: Seed = 0,
    temperature: Temperature = 1.0,
    model: Model = apply.DEFAULT_MODEL,
    orders: Orders = 1,
    label: Label = None,
    seen: Seen = None,
    overwrite: Overwrite = False,
) -> None:
    """Sample images conditioned on the support set."""
    apply.sample(
        support or (),
        count=count,
        seed=seed,
        temperature=temperature,
        model=model,
        orders=orders,
        label=label,
        out=out,
        seen=seen,
        overwrite=overwrite,
    )
    print_message(f"Wrote {out}")


@app.command()
@format_messages()
def complete(
    image: Annotated[Path, typer.Argument(help="The image file. It may be blank below --rows.")],
    support: Support = None,
    rows: Annotated[
        int | None,
        typer.Option(help="The number of top rows to keep, at the model's resolution. Default: half."),
    ] = None,
    out: Out = Path("completions.png"),
    count: Count = 8,
    seed: Seed = 0,
    temperature: Temperature = 1.0,
    model: Model = apply.DEFAULT_MODEL,
    label: Label = None,
    seen: Seen = None,
    overwrite: Overwrite = False,
) -> None:
    """Keep an image's top rows, and sample the remaining rows."""
    apply.complete(
        image,
        support or (),
        rows=rows,
        count=count,
        seed=seed,
        temperature=temperature,
        model=model,
        label=label,
        out=out,
        seen=seen,
        overwrite=overwrite,
    )
    print_message(f"Wrote {out}")


@app.command()
@format_messages()
def classify(
    images: Images,
    support: Annotated[
        list[Path],
        typer.Option(
            help="One directory per class (repeated), or one directory with a subdirectory per class."
        ),
    ],
    model: Model = apply.DEFAULT_MODEL,
    orders: Orders = 1,
    label: Label = None,
    seen: Seen = None,
    overwrite: Overwrite = False,
) -> None:
    """Print each image's predicted class and the class probabilities, as CSV."""
    results = apply.classify(
        images, support, model=model, orders=orders, label=label, seen=seen, overwrite=overwrite
    )
    print_csv(
        ["path", "class", "probability", *(f"p({name})" for name in results[0].probabilities)],
        (
            [path, likeliest, probabilities[likeliest], *probabilities.values()]
            for path, likeliest, probabilities, _ in results
        ),
    )


@app.command()
@format_messages()
def train(
    directory: Annotated[
        Path,
        typer.Argument(help="One subdirectory of images per class, optionally under train, val and test."),
    ],
    out: Annotated[Path, typer.Option(help="The .safetensors file to write.")],
    start: Annotated[
        str | None, typer.Option("--from", help="A weights file or pretrained model to fine-tune.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The architecture of a new model. Default: context.")
    ] = None,
    kind: Annotated[
        Literal["auto", "drawings", "photos"],
        typer.Option(help="The image type: drawings are binarised, and photos keep their colour."),
    ] = "auto",
    size: Annotated[
        int | None,
        typer.Option(help="The image side length in pixels. Default: 26 for drawings, 32 for photos."),
    ] = None,
    shots: Annotated[int | None, typer.Option(help="Support images per training episode.")] = None,
    minutes: Annotated[
        float | None, typer.Option(help="The time limit. Default: 10, or none with --steps.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="The maximum number of optimiser steps.")] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Episodes per step. Default: 4, or fewer for large episodes.")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(help="The peak learning rate. Default: 0.01, or 0.002 with --from.")
    ] = None,
    augment: Annotated[
        bool | None, typer.Option(help="Flip and rotate each episode. Default: for drawings only.")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train or fine-tune a model. Repeat the command to resume after an interruption."""
    result = apply.train(
        directory,
        out,
        start=start,
        model=model,
        kind=kind,
        size=size,
        shots=shots,
        minutes=minutes,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        augment=augment,
        seed=seed,
        overwrite=overwrite,
    )
    class_names = ", ".join(result.held_out[:MAX_LISTED_CLASSES])
    if len(result.held_out) > MAX_LISTED_CLASSES:
        class_names += ", ..."
    print_message(
        f"Wrote {out}. Validation NLL is {result.val_nll:.4f} nats per dimension on classes: {class_names}"
    )

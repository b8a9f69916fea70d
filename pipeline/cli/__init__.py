"""The `pixelshot` command. Each subcommand imports what it needs, so that `--help` is fast."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from pixelshot.pipeline.cli import experiments, images
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.checkout import switch_to_checkout
from pixelshot.pipeline.utils.memory import disable_heap_trimming
from pixelshot.pipeline.version import __version__

GC_THRESHOLD = 100_000  # Imports allocate about a million long-lived objects.

app = typer.Typer(
    help="Few-shot image density estimation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(images.app)
app.add_typer(experiments.app)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"pixelshot {__version__}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    disable_heap_trimming()
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collection)
    _install_termination_handlers()
    try:
        switch_to_checkout()
        _import_trusted_modules()
        app()
    except (PipelineError, OSError) as error:
        sys.exit(f"error: {error}")


def _skip_final_collection() -> None:
    """Exit without collecting PyTorch's objects, which takes longer than scoring an image.

    Triton, which training imports, would report its uncollected objects as leaks.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def _install_termination_handlers() -> None:
    """Unwind the stack on SIGTERM and SIGHUP. Their default action would leave temporary files behind."""

    def raise_system_exit(signal_number: int, frame: object) -> None:
        if not isinstance(sys.exception(), SystemExit):  # A repeated signal must not interrupt the cleanup.
            sys.exit(128 + signal_number)

    for number in signal.Signals:
        # `nohup` sets SIGHUP to SIG_IGN, and Windows does not define it.
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, raise_system_exit)


def _import_trusted_modules() -> None:
    """Import the modules in PIXELSHOT_IMPORT. For security, loading a weights file never imports code."""
    for module in os.environ.get("PIXELSHOT_IMPORT", "").replace(",", " ").split():
        from pixelshot.pipeline.utils.imports import add_import_path

        add_import_path(Path.cwd())
        try:
            import_module(module)
        except ImportError as error:
            raise PipelineError(
                f"PIXELSHOT_IMPORT names {module}, which cannot be imported: {error}"
            ) from error

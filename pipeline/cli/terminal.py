"""CSV results on stdout and one-line messages on stderr, with file names escaped in both."""

import csv
import io
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.files import escape_control_characters

FORMULA_PREFIXES = ("=", "+", "-", "@")


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Ignore the locale, and preserve non-UTF-8 file names.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    for row in (header, *rows):
        line = io.StringIO()
        # With its default CRLF terminator, the writer quotes fields that contain either CR or LF.
        csv.writer(line).writerow(map(_format_cell, row))
        print(line.getvalue().removesuffix("\r\n"))


def _format_cell(value: object) -> str:
    """Format `value`, adding `./` to a path that a spreadsheet would evaluate as a formula."""
    if isinstance(value, float):
        return f"{value:.7g}"
    return f"./{value}" if str(value).lstrip().startswith(FORMULA_PREFIXES) else str(value)


def print_message(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


@contextmanager
def format_messages() -> Iterator[None]:
    """Print each warning on one line, and escape control characters in `PipelineError` messages."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_message(f"warning: {message}")
        try:
            yield
        except PipelineError as error:
            raise PipelineError(escape_control_characters(str(error))) from error

"""Markdown parsing, tables and escaping."""

import re
from collections.abc import Iterable, Sequence

from markdown_it import MarkdownIt


def build_parser() -> MarkdownIt:
    """Return a CommonMark parser with GitHub's tables, and with raw HTML disabled."""
    return MarkdownIt("commonmark", {"html": False}).enable("table")


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def escape(text: str) -> str:
    """Escape Markdown syntax in `text` and collapse whitespace, so that it renders literally."""
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))

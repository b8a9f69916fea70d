"""Renders the report's main tables as LaTeX."""

from collections.abc import Iterable

from markdown_it.tree import SyntaxTreeNode

from pixelshot.pipeline.report.render import markdown

PREAMBLE = "% \\input this file. It needs \\usepackage{booktabs,graphicx}.\n"
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$"}
    | {"[": "{[}", "*": "{*}"}  # Unbraced, these would be parsed as arguments of a preceding line break.
    | {"±": r"$\pm$", "≤": r"$\leq$", "†": r"$\dagger$", "‡": r"$\ddagger$"}
)
TABLE_TEMPLATE = r"""
\begin{table}[htbp]
\centering
\caption{%s}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{%s}
\toprule
%s
\midrule
%s
\bottomrule
\end{tabular}}
\par\smallskip
\parbox{\linewidth}{\footnotesize %s}
\end{table}
"""


def render_latex(sections: Iterable[str]) -> str:
    """Convert each table in the Markdown `sections` to a float, with its section's text as a footnote."""
    tables = []
    for section in sections:
        title, *blocks = SyntaxTreeNode(markdown.build_parser().parse(section)).children
        notes = " ".join(_render_node(block) for block in blocks if block.type not in ("heading", "table"))
        caption = _render_node(title)
        for block in blocks:
            if block.type == "heading":
                caption = f"{_render_node(title)}: {_render_node(block)}"
            elif block.type == "table":
                rows = [row.children for part in block.children for row in part.children]
                header, *body = (" & ".join(map(_render_node, cells)) + r" \\" for cells in rows)
                tables.append(TABLE_TEMPLATE % (caption, "l" * len(rows[0]), header, "\n".join(body), notes))
    return PREAMBLE + "".join(tables)


def _render_node(node: SyntaxTreeNode) -> str:
    if node.type in ("text", "code_inline"):
        return node.content.translate(LATEX_ESCAPES)
    content = "".join(map(_render_node, node.children))
    return rf"\textbf{{{content}}}" if node.type == "strong" else content

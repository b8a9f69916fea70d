"""Renders the report as a single HTML file with embedded figures and downloads."""

import base64
import html
import mimetypes
from pathlib import Path

from pixelshot.pipeline.report.render import markdown

STYLE = """
body { font: 16px/1.55 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 76rem;
       margin: 2rem auto; padding: 0 1.5rem }
h2 { margin-top: 2.5rem; padding-bottom: .3rem; border-bottom: 1px solid #d1d9e0 }
p { max-width: 56rem }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: 14px;
        font-variant-numeric: tabular-nums }
th, td { padding: .35rem .7rem; text-align: left; vertical-align: top; border-bottom: 1px solid #d1d9e0 }
th { border-bottom-width: 2px; white-space: nowrap }
p:has(img) { max-width: none }
img { max-width: 100% }
blockquote { margin: 1rem 0; padding-left: 1rem; border-left: 4px solid #d4a72c; color: #59636e }
code { font-size: 85% }
pre { padding: 1rem; background: #f6f8fa; overflow-x: auto }
"""


def render_html(page_text: str, linked_paths: dict[str, Path]) -> str:
    """Convert Markdown to HTML. `linked_paths` maps each linked file or directory name to its path."""
    parser = markdown.build_parser()
    blocks = parser.parse(page_text)
    for token in (child for block in blocks for child in block.children or []):
        if token.type == "image":
            name = Path(str(token.attrs["src"])).name
            token.attrs |= {"id": name, "src": _encode_data_uri(name, linked_paths["figures"] / name)}
        elif token.type == "link_open":
            name = Path(str(token.attrs["href"])).name
            download = name in linked_paths and {
                "href": _encode_data_uri(name, linked_paths[name]),
                "download": name,
            }
            token.attrs |= download or {"href": f"#{name}"}
    body = parser.renderer.render(blocks, parser.options, {})
    title = html.escape("".join(child.content for child in blocks[1].children or []))
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title>\n<style>{STYLE}</style>\n{body}</html>\n"
    )


def _encode_data_uri(name: str, path: Path) -> str:
    mime_type = mimetypes.types_map.get(Path(name).suffix, "text/plain")
    return f"data:{mime_type};base64,{base64.b64encode(path.read_bytes()).decode()}"

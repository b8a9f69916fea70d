"""Escaping of user-provided names in Markdown and HTML."""

from pixelshot.pipeline.report.render import html, markdown


def test_escape_quotes_markdown_syntax():
    assert markdown.escape("a|b\n<img> [x](y)") == r"a\|b \<img\> \[x\](y)"


def test_html_renders_escaped_text_literally():
    text = markdown.escape("<script>alert(1)</script> ![x](y)")
    document = html.render_html(f"# {text}\n\n{text}", {})
    assert document.count("&lt;script&gt;alert(1)&lt;/script&gt; ![x](y)") == 3

"""Output formats: Markdown, HTML, LaTeX and DVC metrics."""

"""The stored answer of a `bisect` or a `triage`. A file may come from anybody, so it stays text."""

from markdown_it import MarkdownIt

from crashmatrix.model.text import printable


def lead_as_html(comment: str) -> str:
    """A triage's comment without its folded sections, and with no link, image or tag."""
    parser = MarkdownIt("commonmark").disable(["link", "image", "autolink", "html_inline"])
    kept, depth = [], 0
    for token in parser.parse(printable(comment)):
        if token.type == "html_block":
            depth += token.content.count("<details>") - token.content.count("</details>")
        elif depth <= 0:
            kept.append(token)
    return str(parser.renderer.render(kept, parser.options, {}))

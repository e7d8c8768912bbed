"""A stored answer on the page. A file may come from anybody, so its Markdown stays text."""

from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from crashmatrix.model.text import printable


def to_copy(text: str) -> Markup:
    """Return a command or a script as a block with a Copy button."""
    block = '<div class="block"><button class="copy">Copy</button><pre tabindex="0">{}</pre></div>'
    return Markup(block).format(printable(text).rstrip("\n"))


def lead_as_html(markdown: str) -> str:
    """Render an answer without its folded sections, and with no link, image or tag of its own."""
    parser = MarkdownIt("commonmark").disable(["link", "image", "autolink", "html_inline"])
    parser.enable("table").add_render_rule("fence", _render_fence)
    kept, depth = [], 0
    for token in parser.parse(printable(markdown)):
        if token.type == "html_block":
            depth += token.content.count("<details>") - token.content.count("</details>")
        elif depth <= 0:
            # The page has the first two levels of headings.
            token.tag = "h3" if token.type.startswith("heading") else token.tag
            kept.append(token)
    return str(parser.renderer.render(kept, parser.options, {}))


def _render_fence(renderer: object, tokens: Any, index: int, *_: object) -> str:
    return str(to_copy(tokens[index].content))

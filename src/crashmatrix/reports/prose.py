"""Markdown laid out for a terminal, so that an answer is written once for both."""

from collections.abc import Iterator

from crashmatrix.reports.screen import Line, aligned


def terminal_lines(markdown: str) -> Iterator[Line]:
    """Yield headings, paragraphs, lists, tables and code as plain lines. The first is bold."""
    from markdown_it import MarkdownIt  # slow to import, and most commands have no need

    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    depth, rows = 0, list[list[str]]()
    for index, token in enumerate(tokens):
        text = "".join(child.content for child in token.children or ())
        if token.type in ("list_item_open", "list_item_close"):
            depth += token.nesting
        elif token.type == "fence":
            yield from ((f"      {line}".rstrip(), "cyan") for line in token.content.splitlines())
        elif token.type == "tr_open":
            rows.append([])
        elif token.type == "table_close":
            yield from ((f"  {row}", "") for row in aligned(rows))
            rows = []
        elif token.type != "inline":
            continue
        elif rows:
            rows[-1].append(text)
        elif depth:
            yield f"{'  ' * depth}- {text}", ""
        elif index == 1:
            yield text, "bold"
        else:
            yield "", ""
            yield text, "bold" if tokens[index - 1].type == "heading_open" else ""

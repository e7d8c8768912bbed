"""A report's code blocks and code spans, with the prose that leads to each."""

import html
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from typing import Literal

import msgspec
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from msgspec.structs import replace

# Between the posts of an issue. Each is parsed alone, so a fence left open ends with its post.
POST_BREAK = "\n\n<!-- next post -->\n\n"
_PREFORMATTED = re.compile(r"<pre\b[^>]{0,200}>(?:<code\b[^>]{0,200}>)?\n?", re.I)
_END_OF_PREFORMATTED = re.compile(r"</(?:code|pre)>", re.I)
# Several lines in single backticks. A fence takes the place of the blank lines around them.
_LONG_SPAN = re.compile(r"\n\n`([^`\n]{1,500}\n[^`]{1,20000})`\n(?:\n|$)")


class CodeBlock(msgspec.Struct, frozen=True, kw_only=True):
    text: str
    line: int
    info: str = ""
    # The headings and paragraphs since the block before.
    lead: tuple[str, ...] = ()
    kind: Literal["fence", "indented", "span", "prose"] = "fence"


def _comment_or_pre(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Take only comments and <pre> for HTML blocks: <details> would swallow a fence below it."""
    at = state.bMarks[start] + state.tShift[start]
    return state.src.startswith(("<!--", "<pre"), at) and html_block(state, start, end, silent)


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark")
    interrupts = ["paragraph", "reference", "blockquote"]
    parser.block.ruler.at("html_block", _comment_or_pre, {"alt": interrupts})
    # Only code spans are wanted of a paragraph, and looking for links is slow in a run of brackets.
    parser.inline.ruler.enableOnly(["text", "escape", "backticks"])
    return parser


def blocks_of(text: str) -> Iterator[CodeBlock]:
    """Yield the code blocks, the code spans, and each line of prose that has no span."""
    line = 1
    for post in text.split(POST_BREAK):
        fenced = _LONG_SPAN.sub(r"\n```\n\1\n```\n", post.removesuffix("\n") + "\n")
        yield from _blocks_of_post(fenced, line)
        line += post.count("\n") + POST_BREAK.count("\n")


def _blocks_of_post(text: str, first_line: int, *, is_nested: bool = False) -> Iterator[CodeBlock]:
    lead: list[str] = []
    for token in _parser().parse(text):
        line = first_line + (token.map[0] if token.map else 0)
        content = token.content
        if token.type == "inline":
            for child in token.children or ():
                if child.type == "code_inline":
                    above = content.count("\n", 0, max(0, content.find(child.content, 0, 10_000)))
                    yield CodeBlock(text=child.content, line=line + above, kind="span")
            for number, prose in enumerate(content.split("\n"), line):
                if "`" not in prose:
                    yield CodeBlock(text=prose, line=number, kind="prose")
            lead.append(content)
            continue
        if token.type == "html_block" and (opening := _PREFORMATTED.search(content)):
            content = html.unescape(_END_OF_PREFORMATTED.split(content[opening.end() :])[0])
        elif token.type not in ("fence", "code_block"):
            continue
        # `dedent` also empties lines of spaces, which may be part of a string.
        if content.lstrip("\n")[:1] in (" ", "\t"):
            content = textwrap.dedent(content)
        if token.type == "code_block" and not is_nested and re.search("^```", content, re.M):
            # A fence that was indented along with the HTML around it.
            yield from _blocks_of_post(content, line, is_nested=True)
        else:
            line += token.type == "fence"
            block = CodeBlock(text=content, line=line, info=token.info.strip(), lead=tuple(lead))
            yield replace(block, kind="indented") if token.type == "code_block" else block
        lead = []

"""What the documentation and --help show exists: commands, options, pages and headings."""

import re
import shlex

import click
import pytest

from crashmatrix.cli import cli
from crashmatrix.cli.examples import EXAMPLES

from support import ROOT
from support.docs import blocks_of, steps_of

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def parse(line):
    name, *arguments = shlex.split(re.split(r" >>? ", line)[0], comments=True)
    cli.get_command(click.Context(cli), name).make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page):
    for block in blocks_of(page):
        for command, _ in steps_of(block):
            if found := re.search(r"(?:^|\| )crashmatrix (.*)", command):
                parse(found[1])
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_every_command_has_examples_that_parse(name):
    command = cli.get_command(click.Context(cli), name)
    assert f"  crashmatrix {name}" in command.get_help(click.Context(command))
    for line in EXAMPLES[name]:
        parse(line)


def test_the_list_of_commands_cuts_no_description_short():
    listing = cli.get_help(click.Context(cli, terminal_width=78)).partition("Commands:")[2]
    assert "why" in listing
    assert "..." not in listing

"""A run's summary in each format, as plain text."""

import io

from markupsafe import Markup

from crashmatrix.reports.html import html
from crashmatrix.reports.markdown import markdown
from crashmatrix.reports.terminal import print_run


def terminal(run):
    print_run(file := io.StringIO(), run)
    return file.getvalue()


def page_summary(run):
    """Return the text of the page up to the end of its first view."""
    return Markup(html(run).partition("<body>")[2].partition('<section id="grid"')[0]).striptags()


FORMATS = [terminal, markdown, page_summary]

"""The wording of findings, as Markdown: for a triage's comment, for `bisect` and for the page."""

"""The recipes of the manual, so that the tests run what users read."""

import re

from support import ROOT


def recipe(heading, replacements):
    """The first block of code under that heading. Each text that is to be replaced has to be in it."""
    page = (ROOT / "docs/acting.md").read_text()
    text = re.search(rf"^## {heading}.*?^```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1]
    for old, new in replacements.items():
        assert old in text, old
        text = text.replace(old, new)
    return text

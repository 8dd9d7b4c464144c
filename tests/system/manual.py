"""The examples in the README and the manual."""

import re

from rig import ROOT


def blocks(page, *languages):
    """The language and text of each of a page's code blocks in those languages."""
    pattern = rf"^```({'|'.join(languages)})\n(.*?)^```$"
    found = re.findall(pattern, (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found, f"{page} has no such examples"
    return found

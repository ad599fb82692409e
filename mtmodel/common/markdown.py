"""Text in Markdown."""

import re

from mtmodel.common.printable import one_line


def markdown_text(text: str) -> str:
    """So that it shows as it is, in a table's cell too."""
    return re.sub(r"([\\`*_\[\]<>|&#~$!])", r"\\\1", one_line(text))

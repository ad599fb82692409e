"""Users' text, made safe to show."""

import re

# Control characters but tab and newline, overrides of the writing direction, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """What a terminal would act on is spelt out, as in Python."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """For a table's cell."""
    return printable(" ".join(text.split()))

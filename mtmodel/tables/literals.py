"""A cell that holds a list, a tuple, a set, an array or a dict, as programs print them."""

import ast
import json
import re
import warnings
from contextlib import suppress

_CALL = re.compile(
    r"(?:\w+\.)?(?:array|tensor|Index|list|tuple|set|frozenset|dict_keys)"
    r"\((.*?)(?:,\s*(?:dtype|shape|device)=.*)?\)",
    re.DOTALL,
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CONSTANT = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|true|false|none|null|nan|<na>"
_VALUE = rf"(?:(?:np|numpy)\.(?:\w+\()?)?({_QUOTED}|{_CONSTANT})(?:_|\))?"  # np.str_('a'), np.True_
_ENTRY = re.compile(rf"\s*{_VALUE}(?:\s*:\s*{_VALUE})?(?:\s*,\s*|\s+|$)", re.IGNORECASE)
_OPENS_A_LITERAL = re.compile(r"""[\[{]|\(?['"]|[\w.]+\([\[({'"]""")
_NO_PLAIN_WORDS = re.compile(r"""[\[\]{}]|\.\.\.|(^|[\s,(])['"]""")
_NOTHING = ("none", "null", "nan", "<na>")


def parse_literal(cell: str, separator: str | None) -> list[str] | dict[str, str] | None:
    """None for plain text, and a ValueError for a broken literal. A missing item is empty."""
    call = _CALL.fullmatch(cell)
    text = (call[1] or "[]") if call else cell
    brackets = text[:1] + text[-1:]
    inner = text[1:-1].strip() if brackets in ("[]", "{}", "()") else text
    if brackets in ("[]", "{}", "()") or text.startswith(("'", '"')):
        with suppress(ValueError, SyntaxError):
            return _entries(inner)
    is_bracketed = brackets in ("[]", "{}") or (brackets == "()" and _is_tuple(inner))
    if (
        is_bracketed
        and not _NO_PLAIN_WORDS.search(inner)
        and not (brackets == "{}" and ":" in inner)
    ):
        return split_labels(inner, separator) if separator or "," in inner else inner.split()
    if not separator and (call or _OPENS_A_LITERAL.match(cell)):
        raise ValueError(cell)
    return None


def split_labels(text: str, separator: str | None) -> list[str]:
    pattern = re.escape(separator) if separator else "[,;|]"
    return [*filter(None, map(str.strip, re.split(pattern, text)))]


def _is_tuple(inner: str) -> bool:
    """(a, b) is one; (other) and (a) x, y (b) are labels."""
    return "," in inner and "(" not in inner


def _entries(text: str) -> list[str] | dict[str, str]:
    entries, end = [], 0
    while end < len(text):
        if not (entry := _ENTRY.match(text, end)):
            raise ValueError(text)
        entries.append(entry.groups())
        end = entry.end()
    values = {_unquoted(key): _unquoted(value) for key, value in entries if value}
    if values and not all(value for _, value in entries):
        raise ValueError(text)
    return values or [_unquoted(item) for item, _ in entries]


def _unquoted(token: str) -> str:
    if token[0] not in "'\"":
        return "" if token.lower() in _NOTHING else token
    if "\\" not in token:
        return token[1:-1].strip()
    try:
        text = json.loads(token)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # of an unknown escape, which stays
            text = ast.literal_eval(token)
    return str(text.encode().decode()).strip()  # half of a surrogate pair is a ValueError

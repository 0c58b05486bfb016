"""Spells and compares the names of columns, classes and levels."""

import re
import unicodedata

_EXPONENT = re.compile(r"[-+]?\d\.\d+[eE][-+]\d\d")  # as np.savetxt writes every number
_WHOLE = re.compile(r"(-?\d+)[.,]0*")


def spell(name: object) -> str:
    """One spelling for names that look alike, or differ only as 1 differs from 1.0."""
    text = name.decode(errors="backslashreplace") if isinstance(name, bytes) else str(name)
    text = unicodedata.normalize("NFKC", text)
    text = "".join(filter(str.isprintable, " ".join(text.split())))
    if _EXPONENT.fullmatch(text):
        text = str(float(text))
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole and not text.endswith(",000") else text


def fold(name: str) -> str:
    """Equal for two names that mean one column."""
    return spell(name).casefold()


def fold_value(name: str) -> str:
    """Equal for two cells that mean one class or level, such as 'Yes' in quotes and `yes.`."""
    text = fold(name)
    if len(text) > 2 and text[0] == text[-1] == "'":
        text = fold(text[1:-1])
    if re.fullmatch(r"\+\d+", text):
        return text[1:]
    return text.removesuffix(".") or text

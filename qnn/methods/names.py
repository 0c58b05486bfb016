"""How users name a method: NAME or FILE.py:NAME, with any settings after it as in a call."""

import ast
import math
import re
from typing import Any, NamedTuple, Self

from bqfl.qnn.errors import LearningError
from bqfl.qnn.spec import MethodSpec

_FORM = re.compile(r"(?:(?P<path>.+?\.py):)?(?P<name>[\w-]+)\s*(?:\((?P<settings>.*)\))?", re.S)
_WORDS = {"true": True, "false": False, "none": None, "inf": math.inf}
_LENGTH_MAX = 5000


class MethodName(NamedTuple):
    """Such as `fedprox(mu=0.1)`, or `ideas.py:Mine`. As text it has one spelling."""

    name: str
    path: str | None = None
    settings: dict[str, Any] = {}

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            if len(text) > _LENGTH_MAX or not (found := _FORM.fullmatch(text.strip())):
                raise ValueError
            settings = _read_settings(found["settings"] or "")
        except (SyntaxError, ValueError, TypeError) as error:
            raise LearningError(
                f"{text[:100]!r} does not name a method; write NAME or FILE.py:NAME, with any "
                "settings after it, as in 'fedprox(mu=0.1)'"
            ) from error
        return cls(
            found["name"] if found["path"] else found["name"].lower(), found["path"], settings
        )

    def __str__(self) -> str:
        return f"{self.path}:" * bool(self.path) + str(MethodSpec(self.name, self.settings))


def _read_settings(text: str) -> dict[str, Any]:
    """Only literals, so nothing in a name is ever run. A bare word is text."""
    call = ast.parse(f"method({text})", mode="eval").body
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
        raise ValueError
    settings = {
        str(keyword.arg): _WORDS.get(word.id.lower(), word.id)
        if isinstance(word := keyword.value, ast.Name)
        else ast.literal_eval(word)
        for keyword in call.keywords
    }
    if len(settings) < len(call.keywords):
        raise ValueError
    return settings

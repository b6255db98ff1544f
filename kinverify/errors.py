"""What kinverify raises and warns about."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake that the user can mend. The message is one line, with the cause and the remedy."""


class ConstantModelError(InputError):
    """A fit gave a model that ignores the faces, usually because a penalty is too large."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before its optimality residual met the tolerance."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A bracketed hint at the nearest of `choices`, or nothing if none is near."""
    spellings = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), spellings, n=1)
    return f" (did you mean {spellings[nearest[0]]}?)" if nearest else ""


def first_few(items: Iterable[object], shown: int = 3) -> str:
    names = [str(item) for item in items]
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")

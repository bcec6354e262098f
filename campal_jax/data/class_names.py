"""When two names mean one class, and when a name means none. Data sets and projects agree on it."""

import decimal
import functools
import re
import unicodedata
from collections.abc import Iterable

from campal_jax.errors import UserError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)")
_UNLABELED = re.compile(
    r"(no|not|un|to)(be)?(label|class|sort|annotat|categor)(l?ed|s|y|i[sz]?ed|e)?"
)
# The empty values of NumPy, pandas, R, SQL and Python, as text.
_MISSING = ("na", "nan", "nat", "null", "none", "missing", "undefined")


@functools.lru_cache(2**14)
def canonical(name: str) -> str:
    """What all spellings of a name share, whatever their case, spacing or number format.

    >>> canonical(" Red  Fox"), canonical("007"), canonical("1.0")
    ('red fox', '7', '1')
    """
    visible = (x for x in unicodedata.normalize("NFKC", name) if unicodedata.category(x) != "Cf")
    text = " ".join("".join(visible).split()).casefold()
    if _NUMBER.fullmatch(text):
        return f"{decimal.Decimal(text).normalize(decimal.Context(len(text))):f}"
    return text


def letters(name: str) -> str:
    """The letters and digits of `name`, in lower case."""
    return re.sub(r"[\W_]", "", canonical(name))


def is_unlabeled(name: str) -> bool:
    """Whether `name` says that there is no label, as `no_label` and `Unsorted` do."""
    return bool(_UNLABELED.fullmatch(letters(name)))


def is_missing(name: str) -> bool:
    """Whether `name` is what people and programs write for an empty value."""
    return (
        canonical(name) in ("", "-", "--", "?") or letters(name) in _MISSING or is_unlabeled(name)
    )


def require_distinct(names: Iterable[str], source: str) -> None:
    """Refuses two spellings of one name: nothing tells whether they are one class or two."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(canonical(name), name)) != name:
            raise UserError(
                f"{source} has {other!r} and {name!r}, which differ only in letter case, spacing "
                "or number format. If they are the same class, spell them alike. If not, give them "
                "names that differ in more, such as upper_a and lower_a."
            )

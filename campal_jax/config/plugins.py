"""Turns the names in a config into objects."""

import pkgutil
from collections.abc import Mapping
from typing import Any, TypeVar

from campal_jax.errors import UserError, unknown

T = TypeVar("T")


def resolve(what: str, name: str, built_in: Mapping[str, T]) -> T:
    """Looks `name` up in `built_in`, or imports it if it reads `package.module:name`."""
    if name in built_in:
        return built_in[name]
    if ":" not in name:
        raise unknown(what, name, built_in)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import the {what} {name!r}: {error}.") from error


def instantiate(kind: type[T], **context: Any) -> T:
    """An instance with these attributes, so that a subclass's constructor need not take them."""
    piece = kind()
    vars(piece).update(context)
    return piece

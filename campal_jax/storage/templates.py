"""Pages from Jinja templates, in which users' text is escaped."""

import functools
from pathlib import Path
from typing import Any

import jinja2


@functools.cache
def _environment(folder: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: Path, **values: Any) -> str:
    """The text of the template in this file, which may include its neighbours."""
    return _environment(template.parent).get_template(template.name).render(**values)

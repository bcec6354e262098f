"""Reads `--config=FILE[:ARGUMENT]` and its `--config.KEY=VALUE` overrides."""

import re
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from campal_jax.config.recipes import get_config, to_config, to_settings
from campal_jax.errors import UserError


def load_config(source: str, overrides: Mapping[str, str]) -> ConfigDict:
    """The config that `source` names, a file or a recipe, with the overrides' text in place."""
    match = re.fullmatch(r"(.+\.py)(?::(.*))?", source, re.IGNORECASE)
    config = _from_file(Path(match[1]).expanduser(), match[2]) if match else get_config(source)
    return to_config(to_settings(config, overrides))


def _from_file(path: Path, argument: str | None) -> ConfigDict:
    if not path.is_file():
        raise UserError(f"The config file {str(path)!r} does not exist.")
    try:
        function = runpy.run_path(str(path)).get("get_config")
        if function is None:
            raise UserError(f"{path} must define get_config().")
        return ConfigDict(function(argument) if argument else function())
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error

"""Keeps compiled code from one command to the next.

JAX writes its cache entries in place, so a kill or a second job could leave a cut one for ever.
Each command therefore works in a folder of its own, and publishes its new entries by renaming.
"""

import contextlib
import os
import platform
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_SETTING = "JAX_COMPILATION_CACHE_DIR"
_SECONDS_KEPT, _BYTES_KEPT = 30 * 86_400, 2**28


@contextlib.contextmanager
def shared_between_commands() -> Iterator[None]:
    """Turns the cache on, unless the user has set JAX's own. Enter it before JAX is imported."""
    own = None
    with contextlib.suppress(OSError, RuntimeError):  # There may be no home to write to.
        if _SETTING not in os.environ:
            root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
            # Code compiled for one machine may not run on another that shares the home folder.
            shared = root / "campal_jax" / "compiled" / (platform.node() or "local")
            shared.mkdir(0o700, parents=True, exist_ok=True)
            own = Path(tempfile.mkdtemp(dir=shared.parent))
            for entry in shared.iterdir():
                (own / entry.name).hardlink_to(entry)
            os.environ[_SETTING] = str(own)
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
            # XLA's further caches would put this folder's name into each entry's key.
            os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
    try:
        yield
        if own:
            with contextlib.suppress(OSError):
                _publish(own, shared)
    finally:
        if own:
            shutil.rmtree(own, ignore_errors=True)


def _publish(own: Path, shared: Path) -> None:
    """Moves the new entries over, and drops the oldest, and what killed commands have left."""
    if shutil.disk_usage(own).free < _BYTES_KEPT:  # A full disk may have cut an entry short.
        return
    for entry in own.iterdir():
        entry.replace(shared / entry.name)
    size = 0
    for entry in sorted(shared.iterdir(), key=lambda path: -path.stat().st_mtime):
        if (size := size + entry.stat().st_size) > _BYTES_KEPT:
            entry.unlink()
    for folder in shared.parent.iterdir():
        if folder.stat().st_mtime < time.time() - _SECONDS_KEPT:
            shutil.rmtree(folder)

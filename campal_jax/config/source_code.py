"""A fingerprint of a user's own piece, so that results of two versions are never mixed."""

import ast
import hashlib
import importlib.util
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

_LIBRARIES = (
    *(sysconfig.get_path(x) for x in ("stdlib", "purelib", "platlib")),
    Path(__file__).parents[1],
)
# Their versions are recorded, and their code is no user's own.
_VERSIONED = ("campal_jax", "optax", "flax", "jax")


def fingerprint(name: str) -> str:
    """A hash of the code behind `package.module:name`, and of the user's own code that it uses.

    Comments, docstrings, formatting and the module's other definitions do not count.
    """
    module, _, attribute = name.partition(":")
    importlib.import_module(module)
    if module.partition(".")[0] in _VERSIONED:
        parts = [name]
    elif _file_of(module):
        parts = list(_statements(module, {attribute.partition(".")[0]}, set()))
    else:  # A notebook has no file, but remembers the text of its functions.
        piece = pkgutil.resolve_name(name)
        members = vars(piece).values() if isinstance(piece, type) else [inspect.unwrap(piece)]
        parts = ["".join(_cell_lines(member)) for member in filter(inspect.isfunction, members)]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _cell_lines(function: object) -> list[str]:
    try:
        return inspect.getsourcelines(function)[0]  # type: ignore[arg-type]
    except OSError:
        return []


def _file_of(module: str) -> Path | None:
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return file if file.suffix == ".py" and file.is_file() else None


def _is_users(module: str, importer: str) -> bool:
    """Whether a module lies in the importer's package, or outside all installed libraries."""
    if not (file := _file_of(module)):
        return False
    is_sibling = module.partition(".")[0] == importer.partition(".")[0]
    return is_sibling or not any(file.is_relative_to(str(x)) for x in _LIBRARIES)


def _statements(module: str, names: set[str] | None, seen: set[tuple]) -> Iterator[str]:
    """The top-level statements that define `names`, or all, and those that they depend on."""
    if (visit := (module, frozenset(names or ()))) in seen or not (file := _file_of(module)):
        return
    seen.add(visit)
    body = ast.parse(file.read_bytes()).body
    wanted = {name for x in body for name in _defined(x)} if names is None else {*names, "*"}
    used: list[ast.stmt] = []
    while more := [x for x in body if x not in used and wanted & _defined(x)]:
        used += more
        wanted |= {node.id for x in more for node in ast.walk(x) if isinstance(node, ast.Name)}
    for statement in filter(used.__contains__, body):
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        for alias, source, member in _imports(statement, module):
            if alias in wanted or not is_import:
                yield f"{source}:{member}"
                if _is_users(source, module):
                    yield from _statements(source, {member} if member else None, seen)
        if not is_import:
            yield ast.unparse(_without_docstrings(statement))


def _defined(node: ast.AST) -> set[str]:
    """The module-level names that a statement binds, or changes an item or attribute of."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(getattr(node, "ctx", None), ast.Store):
        return {x.id for x in ast.walk(node) if isinstance(x, ast.Name)}
    if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test):
        return set()
    return {name for child in ast.iter_child_nodes(node) for name in _defined(child)}


def _imports(statement: ast.stmt, module: str) -> Iterator[tuple[str, str, str]]:
    """For each import, the name that it binds, the module, and the member unless it takes all."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from ((_defined(alias).pop(), alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            source = importlib.util.resolve_name(relative, sys.modules[module].__package__)
            for alias in node.names:
                bound, whole = alias.asname or alias.name, f"{source}.{alias.name}"
                if whole in sys.modules:
                    yield bound, whole, ""
                else:
                    yield bound, source, alias.name.strip("*")


def _without_docstrings(statement: ast.stmt) -> ast.stmt:
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    return statement

"""A hash of just the code that a result depends on.

It starts from one definition, and follows the names that it uses through the package. Comments, docstrings, type
annotations, the text of errors and notices, unused definitions and the choice of file make no difference.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from dermai.files import value_digest
from dermai.workspace.paths import PACKAGE

# These shape no result. Settings and rows of the catalogue are stamped by their values instead.
_PLUMBING = (
    "catalogue",
    "config",
    "console",
    "errors",
    "files",
    "networks.weights",
    "parallel",
    "tracking",
    "training.cluster",
    "training.estimate",
    "workspace",
)
_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "kind", "ctx"}

Reference = tuple[str, str]
"""A module inside the package, such as `data.images`, and a name in it."""


@dataclass
class Module:
    definitions: dict[str, list[ast.stmt]] = field(default_factory=dict)
    imports: dict[str, Reference] = field(default_factory=dict)
    side_effects: list[ast.stmt] = field(default_factory=list)
    """What runs on import and defines no single name."""


@cache
def fingerprint(start: str, without: str = "") -> str:
    """`start` is a dotted name, such as `stages.split.run`. The definition named by `without` is not followed."""
    module, _, name = start.rpartition(".")
    pending = [(module, name)]
    visited = set()
    outlines = set()
    while pending:
        module, name = reference = pending.pop()
        if reference in visited or module.startswith(_PLUMBING) or name == without or not (found := _read(module)):
            continue
        visited.add(reference)
        if name in found.imports:
            pending.append(found.imports[name])
        for statement in (*found.definitions.get(name, []), *found.side_effects):
            outline, used = _analyse(statement)
            outlines.add(outline)
            for owner, attribute in used:
                pending.append((module, owner))
                if attribute and owner in found.imports:  # it may be a module, as in `tables.leaderboard`
                    pending.append((".".join(filter(None, found.imports[owner])), attribute))
    return value_digest(sorted(outlines))


@cache
def _read(module: str) -> Module | None:
    path = PACKAGE / f"{module.replace('.', '/')}.py"
    if not path.is_file():
        return None
    tree = ast.parse(path.read_bytes())
    found = Module()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and str(node.module).split(".")[0] == "dermai":
            source = str(node.module).partition(".")[2]
            found.imports |= {alias.asname or alias.name: (source, alias.name) for alias in node.names}
    for statement in filter(_shapes_results, tree.body):
        names = list(_defined_names(statement))
        for name in names:
            found.definitions.setdefault(name, []).append(statement)
        if not names:
            found.side_effects.append(statement)
    return found


def _defined_names(statement: ast.stmt) -> Iterator[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        yield statement.name
    elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                yield node.id


def _shapes_results(node: Any) -> bool:
    match node:
        case ast.Import() | ast.ImportFrom() | ast.If(test=ast.Name("TYPE_CHECKING")):
            return False
        case ast.Expr(ast.Constant()) | ast.Expr(ast.Call(ast.Name("notice"))):
            return False
        case ast.Constant(""):  # only some versions of Python put these into f-strings
            return False
    return True


@cache
def _analyse(statement: ast.stmt) -> tuple[str, set[tuple[str, str]]]:
    """A statement's hash, and the names that it uses, each with the attribute that it takes of it."""
    used = set()

    def outline(node: Any) -> Any:
        """Unlike `ast.dump`, this is the same in every version of Python."""
        match node:
            case list():
                return [outline(item) for item in node if _shapes_results(item)]
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                return outline(ast.Assign([target], value))
            case ast.Raise():
                return "raise"
            case ast.Attribute(ast.Name(owner), attribute):
                used.add((owner, attribute))
            case ast.Name(owner):
                used.add((owner, ""))
        if not isinstance(node, ast.AST):
            return repr(node)
        fields = {name: value for name, value in ast.iter_fields(node) if name not in _IGNORED_FIELDS}
        return type(node).__name__, {name: outline(value) for name, value in fields.items() if value not in (None, [])}

    return value_digest(outline(statement)), used

"""Finding the statements that can affect a class or function, from the syntax of its modules alone."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator

DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
FIND_BY_NAME = {"globals", "eval", "exec", "sys.modules"}  # Code that uses these may reach all of its module.
RUN_AS_SCRIPT = ast.dump(ast.parse('__name__ == "__main__"', mode="eval").body)


class Module:
    """The top-level statements of a module, without docstrings.

    Attributes:
        bindings: For each name, the statements that do nothing but define it.
        effects: All other statements, such as calls and assignments to attributes. They may change anything.
        imports: For each imported name, the dotted names that it may stand for. Those of `import *` are under "*".
    """

    def __init__(self, name: str, is_package: bool, tree: ast.Module) -> None:
        self.name = name
        self.bindings: dict[str, list[ast.stmt]] = defaultdict(list)
        self.effects: list[ast.stmt] = []
        self.imports: dict[str, set[str]] = defaultdict(set)
        self.imported_modules: list[str] = []  # Some may turn out to be names inside a module.
        tree.body = [node for node in tree.body if not _runs_only_as_script(node)]
        for node in ast.walk(tree):
            if isinstance(node, (ast.Module, *DEFINITIONS)) and ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                self._note_import(node, name if is_package else name.rpartition(".")[0])
        self.statements = [node for node in tree.body if not isinstance(node, (ast.Import, ast.ImportFrom, ast.Pass))]
        for statement in self.statements:
            names = _defined_by(statement)
            for defined in names:
                self.bindings[defined].append(statement)
            if not names:
                self.effects.append(statement)

    def _note_import(self, node: ast.Import | ast.ImportFrom, package: str) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                first = alias.name.partition(".")[0]
                self.imports[alias.asname or first].add(alias.name if alias.asname else first)
                self.imported_modules.append(alias.name)
            else:
                base = package.rsplit(".", node.level - 1)[0] if node.level else None
                module = ".".join(filter(None, [base, node.module]))
                self.imports[alias.asname or alias.name].add(module if alias.name == "*" else f"{module}.{alias.name}")
                self.imported_modules += [module, f"{module}.{alias.name}"]

    def origins(self, dotted: str) -> list[str]:
        """What a name that is used here, such as `layers.Block`, may have been imported as."""
        first, dot, rest = dotted.partition(".")
        starred = [f"{module}.{dotted}" for module in self.imports.get("*", ())]
        return [origin + dot + rest for origin in self.imports.get(first, ())] + starred


def reachable_syntax(target: str, find: Callable[[str], Module | None]) -> tuple[dict[str, list[str]], set[str]]:
    """Collect what a dotted name can reach. `find` gives a module by its name, or None if it is not to be entered.

    Returns:
        For each module, its imports and statements that were reached, as normalised text; and all dotted names on
        the way, including those in modules that were not entered.
    """
    walk = _Walk(find)
    walk.pending.append(target)
    while walk.pending:
        walk.follow(walk.pending.pop())
    syntax = {
        module.name: sorted(walk.used_imports[module])
        + [ast.unparse(each) for each in module.statements if each in walk.reached]
        for module in walk.entered
    }
    return {name: lines for name, lines in syntax.items() if lines}, walk.names


class _Walk:
    def __init__(self, find: Callable[[str], Module | None]) -> None:
        self.find = find
        self.pending: list[str] = []
        self.names: set[str] = set()
        self.entered: set[Module] = set()
        self.reached: set[ast.stmt] = set()
        self.used_imports: dict[Module, set[str]] = defaultdict(set)

    def follow(self, dotted: str) -> None:
        parts = dotted.split(".")
        if dotted in self.names or len(parts) > 20:  # `import *` in a circle would make the names ever longer.
            return
        self.names.add(dotted)
        depth = next((depth for depth in range(len(parts), 0, -1) if self.find(".".join(parts[:depth]))), 0)
        if depth and (module := self.find(".".join(parts[:depth]))):
            self._enter(module.name)
            if depth == len(parts):  # The module is passed around whole, as to `getattr`.
                self._use_all(module)
            else:
                self._use(module, ".".join(parts[depth:]))

    def _enter(self, name: str) -> None:
        """Importing a module has its effects, and those of its packages and of all that it imports."""
        if "." in name:
            self._enter(name.rpartition(".")[0])
        if (module := self.find(name)) is None or module in self.entered:
            return
        self.entered.add(module)
        for imported in module.imported_modules:
            self._enter(imported)
        for statement in module.statements:
            if statement in module.effects or self._may_register_itself(module, statement):
                self._reach(module, statement)

    def _may_register_itself(self, module: Module, statement: ast.stmt) -> bool:
        """Whether it has a decorator of the user's own, which may put it where other code looks it up."""
        names = [name for each in getattr(statement, "decorator_list", ()) for name in _names_in(each)]
        packages = (origin.rsplit(".", up)[0] for name in names for origin in module.origins(name) for up in (1, 2))
        return any(name.partition(".")[0] in module.bindings for name in names) or any(map(self.find, packages))

    def _use(self, module: Module, dotted: str) -> None:
        first = dotted.partition(".")[0]
        for statement in module.bindings.get(first, ()):
            self._reach(module, statement)
        self.used_imports[module] |= {f"{first} = {origin}" for origin in module.imports.get(first, ())}
        self.pending += module.origins(dotted)

    def _use_all(self, module: Module) -> None:
        for name in {*module.bindings, *module.imports} - {"*"}:
            self._use(module, name)
        self.pending += module.imports.get("*", ())

    def _reach(self, module: Module, statement: ast.stmt) -> None:
        if statement not in self.reached:
            self.reached.add(statement)
            for name in _names_in(statement):
                if name in FIND_BY_NAME:
                    self._use_all(module)
                self._use(module, name)


def _runs_only_as_script(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.dump(node.test) == RUN_AS_SCRIPT


def _defined_by(statement: ast.stmt) -> list[str]:
    """The names that a statement binds, or none if it may do anything else."""
    if isinstance(statement, DEFINITIONS):
        return [statement.name]
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        return names if len(names) == len(targets) else []
    return []


def _names_in(node: ast.AST) -> Iterator[str]:
    """Each name in some syntax, with the attributes that follow it, such as `nn.Conv2d`."""
    attributes, inner = [], node
    while isinstance(inner, ast.Attribute):
        attributes.append(inner.attr)
        inner = inner.value
    if isinstance(inner, ast.Name):
        yield ".".join([inner.id, *reversed(attributes)])
    else:
        for child in ast.iter_child_nodes(inner):
            yield from _names_in(child)

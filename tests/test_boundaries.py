"""Boundaries inside the package that import-linter can't see. Each check reads syntax trees, so no JVM starts."""

import ast
import functools
from pathlib import Path

import pytest

import spark_ice
from spark_ice.records import keys

JVM_HOMES = ("spark_ice.engine", "spark_ice.launch")
JVM_MODULES = ("spark_ice.engine.bridge", "py4j")
PYSPARK_HANDLES = {"_jdf", "_jvm", "_jsparkSession", "_jc", "_jsc", "_jsq", "_jconf", "_gateway", "_sc", "_origin"}
# PyIceberg has no public way to send a request with its authentication, and its own call fails on a damaged table.
PYICEBERG_PRIVATES = {"_session", "_namespace_separator"}
PYSPARK_PRIVATES = PYSPARK_HANDLES | {"_gateway_client", "_ensure_initialized", "_active_spark_context"}
JVM_ATTRIBUTES = PYSPARK_HANDLES | {"java", "jvm", "session_state", "java_exception"}
# Other classes have these names too. They count only in a module that imports the engine, and on an owner whose name
# or annotation says that it is one of the engine's objects.
ENGINE_FIELDS = {"operations", "metadata", "node"}
ENGINE_CALLS = {"catalog", "identifier", "frame", "edited"}
ENGINE_NAMES = ("engine", "loaded", "table", "source", "target", "block", ".load", ".find")
ENGINE_TYPES = {"Engine", "LoadedTable", "Block"}
# Public in spite of their underscore: the members of a named tuple, and os._exit.
DOCUMENTED = {"_asdict", "_replace", "_fields", "_make", "_exit"}
CONFIG_FILE = "spark-ice.toml"
KEY_PREFIXES = (keys.NAMESPACE, *(value for name, value in vars(keys).items() if name.endswith("_REF_PREFIX")))


@functools.cache
def package():
    """The syntax tree of each module, by its name. A package's own module is `<package>.__init__`."""
    root = Path(spark_ice.__file__).parent
    names = {path: ".".join(path.relative_to(root.parent).with_suffix("").parts) for path in sorted(root.rglob("*.py"))}
    return {name: ast.parse(path.read_text(encoding="utf-8")) for path, name in names.items()}


def is_within(module, homes):
    return any(module == home or module.startswith(home + ".") for home in homes)


def is_private(name):
    """A name that also ends in an underscore belongs to a protocol, such as IPython's `_repr_html_`."""
    return name.startswith("_") and not name.endswith("_")


def attributes(tree):
    """Each use of an attribute, by a dot or by `getattr`: the node, the owner's node and the attribute's name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            yield node, node.value, node.attr
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("getattr", "setattr"):
            owner, name = node.args[:2]
            if isinstance(name, ast.Constant):
                yield node, owner, name.value


def engine_parameters(tree):
    annotated = (node for node in ast.walk(tree) if isinstance(node, ast.arg) and node.annotation)
    return {node.arg for node in annotated if ENGINE_TYPES & set(ast.unparse(node.annotation).split(" | "))}


def imports(module, tree):
    """Each import that runs, in a function too: the node and the dotted name of what it takes."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from ((node, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = module.split(".")[: -node.level] if node.level else []
            yield from ((node, ".".join(filter(None, [*base, node.module, alias.name]))) for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


def jvm_objects(modules):
    for module, tree in modules.items():
        if is_within(module, JVM_HOMES):
            continue
        imported = list(imports(module, tree))
        yield from (f"{module}:{node.lineno} imports {name}" for node, name in imported if is_within(name, JVM_MODULES))
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        knows_the_engine = any(is_within(name, ["spark_ice.engine"]) for _, name in imported)
        parameters = engine_parameters(tree)
        for node, owner, name in attributes(tree):
            holds_java = name in JVM_ATTRIBUTES
            if knows_the_engine and name in (ENGINE_CALLS if node in called else ENGINE_FIELDS):
                text = ast.unparse(owner.func if isinstance(owner, ast.Call) else owner)
                holds_java = text in parameters or text.endswith(ENGINE_NAMES)
            if holds_java:
                yield f"{module}:{node.lineno} uses {ast.unparse(node)}"


def private_attributes(modules):
    """A class may use its own private names on any instance, as a constructor or `__eq__` does."""
    for module, tree in modules.items():
        allowed = DOCUMENTED | (PYSPARK_PRIVATES if is_within(module, JVM_HOMES) else set())
        allowed |= PYICEBERG_PRIVATES if module == "spark_ice.config.lookups" else set()
        uses = {node: (ast.unparse(owner), name) for node, owner, name in attributes(tree) if is_private(name)}
        own = {node for node, (owner, _) in uses.items() if owner in ("self", "cls", "super()")}
        for definition in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
            inside = uses.keys() & set(ast.walk(definition))
            names = {uses[node][1] for node in inside & own}
            names |= {member.name for member in definition.body if isinstance(member, ast.FunctionDef)}
            own |= {node for node in inside if uses[node][1] in names}
        for node, (_, name) in uses.items():
            if name not in allowed and node not in own:
                yield f"{module}:{node.lineno} uses {ast.unparse(node)}"


def stray_keys(modules):
    for module, tree in modules.items():
        for node in ast.walk(tree) if module != keys.__name__ else ():
            text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
            if text.startswith(KEY_PREFIXES) and not text.startswith(CONFIG_FILE):
                yield f"{module}:{node.lineno} spells out {text[:40]!r}"


def import_circles(modules):
    def home(name):
        """The module that has the name: itself if it is one, or else the one that it is taken from."""
        candidates = (found for stem in (name, name.rpartition(".")[0]) for found in (stem, stem + ".__init__"))
        return next((found for found in candidates if found in modules), None)

    needs = {module: {home(name) for _, name in imports(module, tree)} - {None} for module, tree in modules.items()}
    finished = set()

    def circles(path):
        for needed in sorted(needs[path[-1]] - finished):
            if needed in path:
                yield " -> ".join([*path[path.index(needed) :], needed])
            elif needed not in finished:
                yield from circles([*path, needed])
        finished.add(path[-1])

    for module in modules:
        if module not in finished:
            yield from circles([module])


@pytest.mark.parametrize("check", [jvm_objects, private_attributes, stray_keys, import_circles])
def test_the_package_keeps_the_boundary(check):
    assert len(package()) > 100
    found = sorted(check(package()))
    assert not found, "\n".join(found)


def findings(check, sources):
    return list(check({f"spark_ice.{name}": ast.parse(source) for name, source in sources.items()}))


@pytest.mark.parametrize(
    ("check", "source", "home"),
    [
        (jvm_objects, "rows._jdf.queryExecution()", "engine.session"),
        (jvm_objects, "table.engine.jvm", "launch.start"),
        (jvm_objects, "getattr(query, '_jsq')", "engine.streams"),
        (jvm_objects, "import spark_ice.engine\nengine.catalog(name)", "engine.jvm.scans"),
        (jvm_objects, "import spark_ice.engine\ndef f(old: LoadedTable | None):\n old.operations", "engine.loaded"),
        (jvm_objects, "from spark_ice.engine.loaded import LoadedTable\ntable.metadata.uuid()", "engine.jvm.scans"),
        (jvm_objects, "def late():\n from spark_ice.engine import bridge", "engine.session"),
        (jvm_objects, "from ..engine.bridge import Jvm", "launch.start"),
        (private_attributes, "rows._jdf", "engine.session"),
        (stray_keys, "key = f'spark-ice.stage.{name}'", "records.keys"),
        (stray_keys, "name.startswith('ice_pin_')", "records.keys"),
    ],
)
def test_what_has_a_home_is_found_elsewhere(check, source, home):
    assert len(findings(check, {"wap.stage": source})) == 1
    assert not findings(check, {home: source})


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("engine._session({})", 1),
        ("getattr(engine, '_states')", 1),
        ("class Plan:\n def run(self):\n  self._engine._session({})", 1),
        ("class Plan:\n def __eq__(self, other):\n  return self._java == other._java", 0),
        ("result._repr_html_(), row._asdict(), kind.__name__", 0),
    ],
)
def test_a_private_attribute_is_found_in_the_engine_too(source, count):
    assert len(findings(private_attributes, {"engine.plans": source})) == count


def test_the_config_file_is_no_key_and_a_metadata_table_no_jvm_object():
    source = "from spark_ice.engine.session import Engine\nopen('spark-ice.toml'), table.metadata('files'), f.metadata"
    assert not findings(stray_keys, {"cli.main": source}) + findings(jvm_objects, {"cli.main": source})


def test_a_circle_is_found_through_packages_and_functions_but_not_through_annotations():
    sources = {"a.__init__": "from spark_ice.a.b import run", "a.b": "from spark_ice import c"}
    assert findings(import_circles, {**sources, "c": "def late():\n from spark_ice.a import run"}) == [
        "spark_ice.a.__init__ -> spark_ice.a.b -> spark_ice.c -> spark_ice.a.__init__"
    ]
    assert not findings(import_circles, {**sources, "c": "if TYPE_CHECKING:\n from spark_ice.a import run"})

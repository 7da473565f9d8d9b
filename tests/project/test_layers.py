"""No module of any crate is in an import cycle, and the shim's layers import only downwards."""

import graphlib
import re
from collections import defaultdict

import pytest
from dev.cache import ROOT

CRATES = [ROOT / "src", ROOT / "shim/src", ROOT / "shim/launch/src", *sorted(ROOT.glob("crates/*/src"))]
LAYERS = ["base", "loader", "python", "stacks", "watch", "hooks", "process"]


def paths_in(text):
    """Every path in the code, with each group of a `use` written out."""
    text = re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", text.split("#[cfg(test)]\nmod tests {")[0])
    text = text.replace("    use super::*;", "")
    while group := re.search(r"([\w:]+::)\{([^{}]*)\}", text):
        text = text.replace(group[0], ", ".join(group[1] + name.strip() for name in group[2].split(",")))
    return [path.split("::") for path in re.findall(r"\$?\w+(?:::\w+)+", text)]


def imports(root):
    """Pairs of a module and one that it names. A module is a tuple of names from the crate's root."""
    files = {}
    for file in root.rglob("*.rs"):
        names = file.relative_to(root).with_suffix("").parts
        files[names[:-1] if names[-1] in ["mod", "lib", "main", "x86_64"] else names] = file
    for module, file in files.items():
        for path in paths_in(file.read_text()) if file.name != "tests.rs" else []:
            start = {"crate": (), "$crate": (), "super": module[:-1]}.get(path[0])
            whole = (*module, *path) if start is None else (*start, *path[1:])
            named = max((whole[:count] for count in range(len(whole) + 1) if whole[:count] in files), key=len)
            # A macro is exported from the root, and names its own folder's items as its callers would.
            is_of_a_macro = whole == ("put",) or (path[0] == "$crate" and named == module[:-1])
            if named != module and not is_of_a_macro:
                yield module, named


def faults(root):
    """A folder counts as one module to those outside it, and depends on everything inside it."""
    found, siblings = [], defaultdict(set)
    for module, named in imports(root):
        if module[: len(named)] == named:
            found.append(f"{'::'.join(module)} imports from a module that it is inside")
        elif named[: len(module)] != module:
            depth = next(index for index, names in enumerate(zip(module, named)) if names[0] != names[1]) + 1
            siblings["::".join(module[:depth])].add("::".join(named[:depth]))
    try:
        graphlib.TopologicalSorter(siblings).prepare()
    except graphlib.CycleError as error:
        found.append(f"a cycle: {' <- '.join(error.args[1])}")
    return sorted(set(found))


@pytest.mark.parametrize("root", CRATES, ids=lambda root: str(root.relative_to(ROOT)))
def test_there_is_no_import_cycle(root):
    assert faults(root) == []


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("use crate::{b, a::{x::Y, Z}};", "a cycle"),
        ("super::a::f()", "a cycle"),
        ("use crate::X;", "inside"),
    ],
)
def test_a_cycle_would_be_found(tmp_path, text, fault):
    for name, code in {"lib": "mod a; mod b;", "a": "use crate::b::Thing;", "b": text}.items():
        (tmp_path / f"{name}.rs").write_text(code)
    [found] = faults(tmp_path)
    assert fault in found


def test_the_shim_imports_only_downwards():
    shim = ROOT / "shim/src"
    assert sorted(path.name for path in shim.iterdir()) == sorted([*LAYERS, "lib.rs"])
    pairs = {(module[0], named[0]) for module, named in imports(shim) if module and named}
    assert ("hooks", "watch") in pairs
    assert [pair for pair in pairs if LAYERS.index(pair[0]) < LAYERS.index(pair[1])] == []


def test_the_shim_has_one_kind_of_thread_local_and_each_lock_has_its_place_in_the_order():
    code = {file: re.sub("//.*", "", file.read_text()) for file in (ROOT / "shim/src").rglob("*.rs")}
    assert [file for file, text in code.items() if re.search(r"thread_local!|\.tbss", text)] == []
    order = (ROOT / "shim/src/base/locks.rs").read_text()
    with_locks = [text for text in code.values() if "Mutex<" in text]
    states = {name for text in with_locks for name in re.findall(r"static (\w+): PerProcess", text)}
    assert len(states) > 8 and [name for name in states if f"`{name}`" not in order] == []

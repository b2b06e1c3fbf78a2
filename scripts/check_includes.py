#!/usr/bin/env python3
"""Checks that each folder includes only those below it, and that files form no circles.

A circle is one of includes, or of calls between C files, which a shared header could hide. A source
file and the header of the same name count as one file. docs/architecture.md explains the folders.
Prints each fault on a line, and exits with 1 if there is any.
"""

import re
import sys
from collections import deque
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SUFFIXES = {".c", ".cc", ".cu", ".h"}
INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
NAME = re.compile(r"\bfp4_\w+")
# clang-format starts a definition in the first column, and gives its brace a line of its own.
DEFINITION = re.compile(r"^(?!static )\w[\w *]*?\b(fp4_\w+)\([^;{]*\)\n\{", re.MULTILINE)

# Each folder, and the others that it may include.
MAY_INCLUDE: dict[str, set[str]] = {
    "quant": set(),
    "kernels": {"quant"},
    "layers": {"quant", "kernels"},
    "io": {"quant"},
    "runner": {"quant", "kernels", "layers", "io"},
}

Graph = dict[str, set[str]]


def included_by(source: Path) -> list[Path]:
    """The project's own files that `source` includes, relative to the root."""
    found = []
    for name in INCLUDE.findall((ROOT / source).read_text()):
        places = [(ROOT / folder / name).resolve() for folder in (".", source.parent)]
        ours = [place for place in places if place.is_file() and place.is_relative_to(ROOT)]
        found += [place.relative_to(ROOT) for place in ours[:1]]
    return found


def read_includes() -> dict[Path, list[Path]]:
    paths = (path for folder in MAY_INCLUDE for path in (ROOT / folder).rglob("*"))
    sources = sorted(path.relative_to(ROOT) for path in paths if path.suffix in SUFFIXES)
    return {source: included_by(source) for source in sources}


def forbidden_includes(includes: dict[Path, list[Path]]) -> list[str]:
    return [
        f"{source}: includes {header}, but {source.parts[0]}/ may not include {header.parts[0]}/"
        for source, headers in includes.items()
        for header in headers
        if header.parts[0] not in MAY_INCLUDE[source.parts[0]] | {source.parts[0]}
    ]


def include_graph(includes: dict[Path, list[Path]]) -> Graph:
    """What each file includes, by names without a suffix, so that x.c and x.h are one node."""
    graph: Graph = {}
    for source, headers in includes.items():
        name = str(source.with_suffix(""))
        graph.setdefault(name, set()).update({str(h.with_suffix("")) for h in headers} - {name})
    return graph


def call_graph(sources: list[Path]) -> Graph:
    """For each C file, the others whose functions it uses."""
    code = {
        str(source.with_suffix("")): COMMENT.sub("", (ROOT / source).read_text())
        for source in sources
        if source.suffix == ".c"
    }
    home = {function: name for name, text in code.items() for function in DEFINITION.findall(text)}
    return {
        name: {home[word] for word in NAME.findall(text) if word in home} - {name}
        for name, text in code.items()
    }


def shortest_circle(graph: Graph, start: str) -> list[str]:
    """The files on the shortest way from `start` back to it; empty if there is no way."""
    ways, seen = deque([[start]]), {start}
    while ways:
        way = ways.popleft()
        following = graph.get(way[-1], set())
        if start in following:
            return way
        ways.extend([*way, name] for name in sorted(following - seen))
        seen |= following
    return []


def circles(graph: Graph) -> list[list[str]]:
    """Enough circles to show every file that is on one."""
    found: dict[frozenset[str], list[str]] = {}
    for name in sorted(graph):
        if circle := shortest_circle(graph, name):
            found.setdefault(frozenset(circle), circle)
    return list(found.values())


def main() -> int:
    includes = read_includes()
    faults = forbidden_includes(includes)
    graphs = {"includes": include_graph(includes), "calls": call_graph(list(includes))}
    for kind, graph in graphs.items():
        for circle in circles(graph):
            faults.append(f"circle of {kind}: " + " -> ".join([*circle, circle[0]]))
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

"""Builds the manual as a site in build/site, with a reference that is made from the docstrings.

Any warning is an error, so a link that leads nowhere fails the build.
"""

import inspect
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sphinx.cmd.build import main as sphinx

import oarlock
from oarlock.compat.completion import resolve
from tools.write_api import paddles_names, works

ROOT = Path(__file__).parents[1]
SOURCE, SITE = ROOT / "build" / "site-source", ROOT / "build" / "site"
PUBLIC = {name for names in paddles_names().values() for name in names}
SETTINGS = {
    "project": "Oarlock",
    "release": oarlock.__version__,
    "html_title": f"Oarlock {oarlock.__version__}",
    "html_theme": "furo",
    "html_show_copyright": False,
    "html_copy_source": False,
    "extensions": ["myst_parser"],
    "myst_heading_anchors": 4,
    "add_module_names": False,
    "toc_object_entries_show_parents": "hide",
}


def table_of_contents(caption: str, pages: list[str], is_hidden: bool = True) -> str:
    options = [f":caption: {caption}", ":hidden:"] if is_hidden else [":maxdepth: 1"]
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def front_page() -> str:
    """The README. Each of its sections that lists pages is a section of the sidebar."""
    text = (ROOT / "README.md").read_text()
    for section in re.split(r"^## ", text, flags=re.MULTILINE):
        if pages := re.findall(r"^\| \[.*?\]\((docs/[^)#]*)\.md\)", section, re.MULTILINE):
            text += table_of_contents(section.splitlines()[0], pages)
    return text + table_of_contents("More", ["reference/index", "CHANGELOG", "CONTRIBUTING"])


def signature(function: Any, is_method: bool) -> str:
    """Without annotations, which use aliases that mean nothing to a reader."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[is_method:]
    except (TypeError, ValueError):
        return ""
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name[0] != "_"]
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(bare)))


def description(thing: Any) -> str:
    paragraphs = (inspect.getdoc(thing) or "").split("\n\n")
    return "\n\n".join(f"```pycon\n{x}\n```" if x.startswith(">>>") else x for x in paragraphs)


def directive(kind: str, heading: str, body: str, depth: int = 0) -> str:
    fence = "`" * (5 - depth)
    return f"{fence}{{py:{kind}}} {heading}\n\n{body}\n{fence}\n"


def own_methods(kind: type) -> Iterator[str]:
    """Those that it documents, unless a public base has them and so shows them already."""
    shown = {x for base in kind.__mro__[1:] if base.__name__ in PUBLIC for x in base.__mro__}
    bases = [x for x in reversed(kind.__mro__) if x not in shown and x.__module__ != "builtins"]
    members = {k: v for base in bases for k, v in vars(base).items()}
    for name, member in sorted(members.items()):
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)):
            yield from [member_entry(name, member, depth=1)] if member.__doc__ else []


def member_entry(name: str, member: Any, depth: int = 0) -> str:
    if inspect.isfunction(member):
        return directive("method", name + signature(member, True), description(member), depth)
    text = description(member) if isinstance(member, property) else ""
    return directive("property", name, text, depth)


def entry(name: str, thing: Any, is_described_elsewhere: bool) -> str:
    if inspect.isclass(thing):
        methods = [] if is_described_elsewhere else list(own_methods(thing))
        body = "\n\n".join([description(thing), *methods])
        return directive("class", name + signature(thing, False), body)
    if inspect.isroutine(thing):
        return directive("function", name + signature(thing, False), description(thing))
    return directive("data", name, "")


def reference_pages() -> Iterator[tuple[str, str]]:
    """A page for each module or class, with Paddle's names that work and any that it exports."""
    owners = paddles_names()
    for owner, names in owners.items():
        if not (names := [each for each in names if works(f"{owner}.{each}")]):
            continue
        holder = oarlock if owner == "paddle" else resolve(owner.removeprefix("paddle."))
        if inspect.isclass(holder):
            module, kind = owner.rsplit(".", 1)
            entries = [
                member_entry(f"{kind}.{x}", inspect.getattr_static(holder, x, None)) for x in names
            ]
        else:
            module, names = owner, sorted({*names, *vars(holder).get("__all__", ())})
            things = {x: resolve(f"{owner}.{x}".removeprefix("paddle.")) for x in names}
            entries = [
                entry(name, thing, f"{owner}.{name}" in owners)
                for name, thing in things.items()
                if not inspect.ismodule(thing) and name[0] != "_"
            ]
        yield owner, "\n".join([f"# {owner}\n", f"```{{py:currentmodule}} {module}\n```", *entries])


def main() -> None:
    for each in (SOURCE, SITE):
        shutil.rmtree(each, ignore_errors=True)
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, SOURCE / folder)
    for name in ("CHANGELOG.md", "CONTRIBUTING.md", "LICENSE"):
        shutil.copy(ROOT / name, SOURCE)
    (SOURCE / "index.md").write_text(front_page())
    (SOURCE / "conf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in SETTINGS.items()))

    (SOURCE / "reference").mkdir()
    pages = dict(reference_pages())
    pages["index"] = "# API reference\n" + table_of_contents("", list(pages), is_hidden=False)
    for name, text in pages.items():
        (SOURCE / "reference" / f"{name}.md").write_text(text)
    sys.exit(sphinx(["--quiet", "--fail-on-warning", str(SOURCE), str(SITE)]))


if __name__ == "__main__":
    main()

"""The parts of the manual that come from the code. As a script, this writes them."""

import importlib
import inspect
import re

import features
from promises import RESULTS, ROOT, parameters, shown, table

from rlzoo.core.component import (
    Component,
    default_of,
    describe_bounds,
    setting_types,
    type_name,
)
from rlzoo.training.experiment import Experiment

DOCS = ROOT / "docs"
PAGE_OF = {kind: name for name, kind in features.ALGORITHMS.items()}
ALIASES = {
    "Feed": "A dict of tensors, or of trees of them, by key.",
    "FeedSpec": "The `tf.TensorSpec`s of a feed, by key.",
    "FLOAT": "The spec of one float32.",
    "Annealed": "A constant, points `{progress: value}`, or a function of progress.",
    "Tree": "A tensor, or dicts, lists and tuples of trees.",
}


def public():
    for module, names in table("Names").items():
        yield module, {name: getattr(importlib.import_module(module), name) for name in names}


def is_component(thing):
    return inspect.isclass(thing) and issubclass(thing, Component)


def rows(kind):
    kinds = setting_types(kind)
    for name, field in kind.settings().items():
        takes = ", ".join(filter(None, [type_name(kinds[name]), describe_bounds(field)]))
        cells = f"`{name}`", f"`{shown(default_of(field))}`", field.metadata["meaning"], takes
        cells = [cell.replace(" | ", " or ").replace("|", "\\|") for cell in cells]
        if kind not in PAGE_OF or name not in kind.refused_fields:
            yield name, f"| {' | '.join(cells)} |\n"


def settings(kind, parents):
    """All its fields, or where it extends one of `parents`, those that differ."""
    own, lead = dict(rows(kind)), ""
    parent = next((base for base in kind.__mro__[1:] if base in parents), None)
    if parent and parent.settings():
        inherited = dict(rows(parent))
        lead = f"It takes the fields and bindings of [`{parent.gin_name()}`]({parents[parent]})"
        if lacking := ", ".join(f"`{name}`" for name in inherited if name not in own):
            lead += f", but for {lacking}"
        own = {name: row for name, row in own.items() if row != inherited.get(name)}
        lead += ". These differ or are new:\n\n" if own else ".\n"
    head = "| Field | Default | Meaning | Takes |\n|---|---|---|---|\n" if own else ""
    return lead + head + "".join(own.values())


def algorithm_settings(kind):
    parents = {other: f"{name}.md#settings" for other, name in PAGE_OF.items()}
    length = "`iterations`" if "iterations" in kind.settings() else f"{kind.usual_steps:,} steps"
    return (
        f"`--algorithm {PAGE_OF[kind]}` trains for {length} unless told "
        f"otherwise. In gin its fields are `{kind.gin_name()}.*`, and "
        f"[its parts](../reference/settings.md) have their own.\n\n{settings(kind, parents)}"
    )


def part_settings():
    things = [Experiment, *(thing for _, named in public() for thing in named.values())]
    parts = [x for x in things if is_component(x) and x not in PAGE_OF and x.settings()]
    anchors = {kind: f"#{kind.gin_name().lower()}" for kind in parts}
    return "\n".join(
        f"## `{kind.gin_name()}`\n\n{prose(kind)}{settings(kind, anchors)}" for kind in parts
    )


def prose(thing):
    """Its docstring, with Google's sections as lists."""
    text = inspect.getdoc(thing) or ""
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.M)
    text = re.sub(r"^(Returns|Raises):\n {4}", r"\1: ", text, flags=re.M)
    return re.sub(r"^ {4}(\*{0,2}\w+):", r"- `\1`:", text, flags=re.M) + "\n\n"


def signature(function):
    return f"({', '.join(parameters(function))})"


def members(kind, names):
    """Those that its own docstring does not describe."""
    items = []
    for name in (name for name in names if f"- `{name}`:" not in prose(kind)):
        member = getattr(kind, name, None)
        is_method = inspect.isfunction(member)
        text = " ".join(prose(member).split()) if is_method or isinstance(member, property) else ""
        label = f"`{name}{signature(member) if is_method else ''}`"
        items.append(f"- {': '.join(filter(None, [label, text.replace(' - `', ' `')]))}\n")
    return "**Members**\n\n" + "".join(items) if items else ""


def entry(name, thing, names):
    if not getattr(thing, "__module__", "").startswith("rlzoo"):
        return f"### `{name}`\n\n{ALIASES[name]}\n"
    body = prose(thing)
    if thing in PAGE_OF:
        body += f"[Method and settings](../algorithms/{PAGE_OF[thing]}.md)\n\n"
    elif is_component(thing):
        body += f"[Settings](settings.md#{name.lower()})\n\n" if thing.settings() else ""
    elif inspect.isfunction(thing) or inspect.isfunction(thing.__init__):
        body = f"`{name}{signature(thing)}`\n\n{body}"
    return f"### `{name}`\n\n{(body + members(thing, names)).rstrip()}\n"


def python():
    parts, own = [], table("Members")
    for module, named in public():
        # A page or a table of settings says all that there is of the others.
        listed = {
            name: thing
            for name, thing in named.items()
            if name in own or not (is_component(thing) and thing.settings())
        }
        parts += [f"## `{module}`\n"] * bool(listed)
        parts += [entry(name, thing, own.get(name, ())) for name, thing in listed.items()]
    parts.append("## What calls give back\n")
    for label, (kind, names) in RESULTS.items():
        parts.append(f"### {label}\n\n{prose(kind)}{members(kind, names.split())}")
    return "\n".join(parts)


def blocks():
    """Each page, its marker, and what belongs between that and `<!-- end -->`."""
    for kind, name in PAGE_OF.items():
        yield DOCS / f"algorithms/{name}.md", "settings", algorithm_settings(kind)
    yield DOCS / "reference/settings.md", "settings", part_settings()
    yield DOCS / "reference/python.md", "python", python()
    yield DOCS / "how-to/choose-an-algorithm.md", "features", features.table()


def pages():
    for path, marker, text in blocks():
        before, start, rest = path.read_text("utf-8").partition(f"<!-- {marker} -->\n")
        yield path, f"{before}{start}\n{text}\n{rest[rest.index('<!-- end -->') :]}"


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text, "utf-8")

"""Generate docs/api.md from the docstrings: `python -m scripts.api_reference`.

Griffe reads the source without importing it. The page has every name in `explorer.__all__`, and
the members in `PUBLIC_MEMBERS`. That list is explicit, because documented names stay stable.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import griffe

ROOT = Path(__file__).parent.parent
OUTPUT_PATH = ROOT / "docs" / "api.md"
MAX_SIGNATURE_LENGTH = 96
HEADER = """# API reference

<!-- Generated from the docstrings by `python -m scripts.api_reference`. Do not edit. -->

`ex` is the package, as in `import explorer as ex`. The [tutorial](tutorial.md) introduces it, and
[python.md](python.md) describes the conventions that all functions share."""

# By class or module name. The classes that `explorer` does not export are those of returned values.
PUBLIC_MEMBERS = {
    "Model": "schedule sample_shape denoise predict_x0 predict_eps encode decode under",
    "ImageModel": "words given given_each given_between",
    "GaussianMixture": "draw score log_density noised times reverse_step",
    "Schedule": "from_betas alpha_bar levels betas at f g time_of through",
    "SchedulePoint": "t a sigma level lam",
    "binomial": "load",
    "Run": "result calls",
    "Trajectory": "times run",
    "Step": "now t u x_u probes calls predict z",
    "Prediction": "moment x x0_hat eps_hat score",
    "Bound": "total prior steps decoder rate calls",
    "PrecisionRecall": "precision recall",
    "Player": "html save",
    "App": "url close",
}


def iterate_classes(module: griffe.Module) -> Iterator[griffe.Class]:
    for member in module.members.values():
        if isinstance(member, griffe.Module):
            yield from iterate_classes(member)
        elif isinstance(member, griffe.Class):
            yield member


def resolve_constant(parameter: griffe.Parameter) -> object:
    """Return the default of `parameter`, with the name of a constant replaced by its value."""
    default = parameter.default
    if isinstance(default, griffe.ExprName) and default.canonical_path.startswith("explorer."):
        return parameter.function.modules_collection[default.canonical_path].value or default
    return default


def format_signature(name: str, parameters: griffe.Parameters, returns: object = None) -> str:
    """Return a fenced signature, with one parameter on each line if it is long."""
    kinds, parts = griffe.ParameterKind, []
    for parameter in parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is kinds.keyword_only and not any(p.startswith("*") for p in parts):
            parts.append("*")
        prefix = {kinds.var_positional: "*", kinds.var_keyword: "**"}.get(parameter.kind, "")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {resolve_constant(parameter)}" if parameter.default and not prefix else ""
        parts.append(prefix + parameter.name + annotation + default)
    suffix = f" -> {returns}" if returns else ""
    signature = f"{name}({', '.join(parts)}){suffix}"
    if len(signature) > MAX_SIGNATURE_LENGTH:
        signature = f"{name}(\n{''.join(f'    {part},\n' for part in parts)}){suffix}"
    return f"```python\n{signature}\n```"


def get_docstring(member: griffe.Object) -> str:
    return member.docstring.value if member.docstring else ""


def format_attribute(attribute: griffe.Attribute) -> str:
    """Return a list item with a property's docstring, or a field's end-of-line comment."""
    line = attribute.lines[0] if attribute.lines else ""
    comment = "" if line.startswith("self.") else line.partition("  # ")[2]
    annotation = f": {attribute.annotation}" if attribute.annotation else ""
    description = " ".join((get_docstring(attribute) or comment).split())
    return f"- `.{attribute.name}{annotation}`" + (f". {description}" if description else "")


def render_object(name: str, target: griffe.Object, level: int = 3) -> Iterator[str]:
    """Yield the Markdown blocks of a function, a class or a module."""
    yield f"{'#' * level} `{name}`"
    if isinstance(target, griffe.Function):
        yield format_signature(name, target.parameters, target.returns)
    elif target.is_class and name.startswith("ex.") and target.parameters and "Error" not in name:
        yield format_signature(name, target.parameters)
    yield get_docstring(target)
    keys = [] if target.is_function else PUBLIC_MEMBERS.get(target.name, "").split()
    members = [target.all_members[key] for key in keys]
    members = [each.final_target if each.is_alias else each for each in members]
    yield "\n".join(format_attribute(each) for each in members if each.is_attribute)
    for member in members:
        if member.is_function:
            yield from render_object(f"{name}.{member.name}", member, level + 1)


def render_reference() -> str:
    package = griffe.load("explorer", search_paths=[ROOT], allow_inspection=False)
    exported = {f"ex.{name}": package[str(name)].final_target for name in package.exports}
    classes = {each.name: each for each in iterate_classes(package)}
    sections = {
        "Functions": {name: each for name, each in exported.items() if each.is_function},
        "Classes and modules": {n: each for n, each in exported.items() if not each.is_function},
        "Returned objects": {n: classes[n] for n in PUBLIC_MEMBERS if f"ex.{n}" not in exported},
    }
    blocks, anchor_counts = [HEADER], Counter()

    def format_link(name: str) -> str:
        """GitHub appends a counter to a repeated anchor, as for ex.schedule and ex.Schedule."""
        anchor = name.replace(".", "").lower()
        count = anchor_counts[anchor]
        anchor_counts[anchor] += 1
        return f"[`{name}`](#{anchor}-{count})" if count else f"[`{name}`](#{anchor})"

    for title, objects in sections.items():
        blocks.append(f"**{title}:** {', '.join(map(format_link, objects))}")
    for title, objects in sections.items():
        blocks.append(f"## {title}")
        blocks += [block for entry in objects.items() for block in render_object(*entry)]
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), "utf-8")

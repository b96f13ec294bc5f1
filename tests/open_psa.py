"""Shorthand for writing small Open-PSA files."""


def tag(element, *inside, **attributes):
    """A number among `inside` stands for a <float>."""
    content = "".join(part if isinstance(part, str) else f'<float value="{part}"/>' for part in inside)
    keys = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<{element}{keys}>{content}</{element}>"


def refs(names):
    return "".join(f'<event name="{name}"/>' for name in names)


def gate(name, formula):
    return tag("define-gate", formula, name=name)


def event(name, value):
    return tag("define-basic-event", value, name=name)


def write(folder, *definitions):
    """The first definition stands on line 2."""
    path = folder / "tree.xml"
    path.write_text(tag("opsa-mef", tag("define-fault-tree", "\n".join(["", *definitions, ""]), name="tree")))
    return path

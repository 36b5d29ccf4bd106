"""Builds HTML as a tree, so that no string can become markup."""

from xml.etree.ElementTree import Element, tostring

from seqsmith.terminal import printable

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """`class_` becomes class, and `aria_label` aria-label."""
    element = Element(
        name, {key.rstrip("_").replace("_", "-"): printable(str(value)) for key, value in attributes.items()}
    )
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def document(root: Element) -> bytes:
    # A file's name may hold lone surrogates.
    return f"<!doctype html>\n{tostring(root, 'unicode', method='html')}\n".encode(errors="replace")


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"

"""An HTML builder that escapes every plain string, so that data cannot become markup by accident."""

import html
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeAlias

from howfar.render.quoting import escape_control_characters

MAX_EXPANDED_ITEM_COUNT = 30


class Markup(str):
    """A string that is already HTML."""


Content: TypeAlias = "str | Iterable[Content] | None"


def create_tag(selector: str, *content: Content, **attributes: str) -> Markup:
    """Build an element. The selector `p.muted` sets the class `hf-muted`; `aria_label` is `aria-label`."""
    start_tag, end_tag = _parse_selector(selector)
    for name, value in attributes.items():
        start_tag += f' {name.replace("_", "-")}="{render_content(value)}"'
    return Markup(f"{start_tag}>{render_content(content)}{end_tag}")


@cache
def _parse_selector(selector: str) -> tuple[str, str]:
    """Return the start tag without its closing bracket, and the end tag."""
    element, *classes = selector.split(".")
    class_list = " ".join(f"hf-{name}" for name in classes)
    return f'<{element} class="{class_list}"' if classes else f"<{element}", f"</{element}>"


def render_content(content: Content) -> str:
    """Flatten `content` to HTML, escaping each string that is not `Markup`."""
    if isinstance(content, str):
        return content if isinstance(content, Markup) else html.escape(escape_control_characters(content))
    return "".join(map(render_content, content or ()))


def create_collapsible_list(
    selector: str, items: list[Markup], expanded_count: int = MAX_EXPANDED_ITEM_COUNT
) -> Iterator[Content]:
    """Yield the first `items`, and the remainder inside a `details` element."""
    yield create_tag(selector, items[:expanded_count])
    if collapsed := items[expanded_count:]:
        summary = create_tag("summary.expand", f"Show {len(collapsed):,} more")
        yield create_tag("details", summary, create_tag(selector, collapsed))

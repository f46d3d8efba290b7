"""The page's view of an embedding column: both tables in two dimensions, and the groups that changed."""

from collections.abc import Iterator

from howfar.render import charts
from howfar.render.markup import Content, Markup, create_tag
from howfar.render.report_text import ReportData

_WIDTH, _HEIGHT = 300, 120


def draw_embedding_points(column: ReportData) -> Markup:
    """Draw A's rows as filled dots and B's as rings."""
    first, second = (
        [(round(_WIDTH * x), round(_HEIGHT * y)) for x, y in points]
        for points in column["embedding"]["points"]
    )
    paths = (
        create_tag(f"path.{css_class}", d="".join(f"M{x} {y}a2 2 0 1 0 .1 0" for x, y in points))
        for css_class, points in (("area", first), ("outline", second))
    )
    description = f"Rows of A and B by {column['name']}, in two dimensions"
    return create_tag(
        "svg.scatter", paths, viewBox=f"-4 -2 {_WIDTH + 8} {_HEIGHT + 8}", role="img", aria_label=description
    )


def render_embedding_groups(column: ReportData) -> Iterator[Content]:
    """Yield the groups that grew or shrank, with their example rows."""
    if groups := column["embedding"]["groups"]:
        labels = [
            "; ".join(
                [
                    group["name"],
                    *(
                        f"rows {', '.join(map(str, rows))} of {table}"
                        for table, rows in zip("AB", group["rows"], strict=True)
                        if rows
                    ),
                ]
            )
            for group in groups
        ]
        proportions = list(zip(*(group["share"] for group in groups), strict=True))
        yield create_tag("p.muted", "Groups of similar rows that grew or shrank")
        yield charts.draw_paired_bars(labels, proportions, "div.pairs.rules")

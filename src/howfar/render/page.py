"""The report as an HTML page without scripts or links, and as a fragment for a notebook."""

from collections.abc import Iterator
from importlib.resources import files

from howfar.render import attribution_text, charts, design_text, findings_text, report_text, synthetic_text
from howfar.render.markup import Content, Markup, create_collapsible_list, create_tag, render_content
from howfar.render.messages import format_count
from howfar.render.page_columns import choose_axis_max, draw_distance_axis, render_columns
from howfar.render.report_text import PYTHON_SYNTAX, OptionSyntax, ReportData

# Only a standalone page may style the document outside the report.
_BODY_STYLE = "body{margin:0;background:#fff}@media(prefers-color-scheme:dark){body{background:#14171c}}"


def render_html_page(report: ReportData, syntax: OptionSyntax = PYTHON_SYNTAX) -> str:
    """Render `Report.to_dict()` as a self-contained HTML document."""
    title = f"by {report['by']}" if "groups" in report else f"{report['a']['name']} and {report['b']['name']}"
    return wrap_document(title, render_html_fragment(report, syntax))


def wrap_document(title: str, fragment: str) -> str:
    """Return a complete HTML document with `fragment` as its body."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta name="color-scheme" content="light dark">{create_tag("title", f"howfar: {title}")}'
        f"<style>{_BODY_STYLE}</style></head>\n<body>{fragment}</body></html>\n"
    )


def render_html_fragment(report: ReportData, syntax: OptionSyntax = PYTHON_SYNTAX) -> str:
    """Render `Report.to_dict()` as an HTML fragment whose styles are scoped to itself."""
    render_report = _render_group_report if "groups" in report else _render_pair_report
    return wrap_fragment(render_report(report, syntax), report["notes"])


def wrap_fragment(content: Content, notes: list[str], *extra_stylesheets: str) -> str:
    """Return `content` and `notes` with the styles of every page, and those in `extra_stylesheets`."""
    names = "page.css", *extra_stylesheets
    style = "".join(files(__package__).joinpath(name).read_text(encoding="utf-8") for name in names)
    sections = content, (create_tag("h2", "Notes"), _render_bullets(notes)) if notes else None
    return f'<style>{style}</style><div class="howfar">{render_content(sections)}</div>'


def _render_pair_report(report: ReportData, syntax: OptionSyntax) -> Iterator[Content]:
    def describe_table(table: ReportData) -> Content:
        row_count = create_tag("span.muted", format_count(table["rows"], "row"))
        return " ", create_tag("bdi", table["name"]), " ", row_count

    yield create_tag("div.legend", (_render_legend_entry(key, describe_table(report[key])) for key in "ab"))
    yield _render_verdict(report, syntax)
    leading_panels = [[*_render_attribution(report)], [*_render_synthetic(report)]]
    panels = [
        [*_render_rules(report), *_render_correlation_changes(report)],
        [*_render_shared_rows(report), *_render_joint_test(report)],
        [*_render_balance(report)],
    ]
    yield _render_panels(leading_panels)
    yield render_columns(report, create_tag("span.legend", map(_render_legend_entry, "ab")))
    yield _render_panels(panels)


def _render_panels(panels: list[list[Content]]) -> Content:
    sections = [create_tag("section.panel", panel) for panel in panels if panel]
    return create_tag("div.panels", sections) if sections else None


def _render_group_report(report: ReportData, syntax: OptionSyntax) -> Iterator[Content]:
    names = [group["name"] for group in report["groups"]]
    yield create_tag("p", report_text.describe_grouping(report))
    yield _render_verdict(report, syntax)
    if periods := report["from_first"]:
        axis_max = choose_axis_max(period["hellinger"] for period in periods)
        titles = create_tag("span", "distance"), create_tag("span", "most of all in")
        yield create_tag("h2", f"Distance from {names[0]}")
        yield create_tag("div.line.header", create_tag("span"), draw_distance_axis(axis_max), titles)
        yield (_render_period(period, axis_max) for period in periods)
    labels = [f"{group['name']} ({group['rows']:,})" for group in report["groups"]]
    yield (
        create_tag("h2", "Distances between groups"),
        create_tag("p.muted", report_text.GROUP_DISTANCE_CAPTION),
    )
    yield charts.draw_heatmap(labels, names, report["distances"], report_text.format_distance)
    yield render_columns(report, None)
    if report["classifier"]:
        yield create_tag("h2", "Whole rows, by the classifier test")
        yield _render_paragraphs(report_text.describe_joint_test(report))


def _render_period(period: ReportData, axis_max: float) -> Markup:
    distance = period["hellinger"]
    return create_tag(
        "div.line.period.significant" if period["column"] else "div.line.period",
        create_tag("bdi", period["name"]),
        charts.draw_interval(distance, distance, distance, axis_max),
        create_tag("b", report_text.format_distance(distance)),
        create_tag("bdi", period["column"]),
    )


def _render_legend_entry(sample: str, description: Content = None) -> Markup:
    return create_tag("span", create_tag(f"i.{sample}"), create_tag("b", sample.upper()), description)


def _render_verdict(report: ReportData, syntax: OptionSyntax) -> Iterator[Content]:
    conclusion, p_value, details = report_text.format_headline(report)
    yield create_tag("h1", create_tag("strong", conclusion), p_value, create_tag("span", details))
    yield (create_tag("p.muted", sentence) for sentence in design_text.describe_design(report))
    if report["separating"]:
        sentence, names = report_text.describe_separating_columns(report)
        option = create_tag("span.option", syntax.format_ignore(names, None)) if names else None
        yield create_tag("p.callout", sentence, " ", option)
    if findings := findings_text.format_findings(report):
        rows = [
            create_tag("div.finding", create_tag("b", create_tag("bdi", subject)), create_tag("span", change))
            for subject, change in findings
        ]
        title = create_tag("h2", findings_text.FINDINGS_TITLE)
        yield create_tag("section.findings", title, create_collapsible_list("div", rows))
    if report["failures"]:
        title = create_tag("b", f"Failed {syntax.threshold_option}")
        yield create_tag("div.callout", title, _render_bullets(report["failures"]))


def _render_joint_test(report: ReportData) -> Iterator[Content]:
    if report["joint"] and not report["joint"]["posteriors"]:
        yield create_tag("h2", "Whole rows"), _render_paragraphs(report_text.describe_joint_test(report))
    elif report["joint"]:
        *findings, losses = report_text.describe_joint_test(report)
        a, b = report["labels"]
        caption = f"The posterior probability of {b}, for rows that the model had not seen."
        axis = charts.draw_axis([f"0: looks like {a}", "0.5: cannot tell", f"1: looks like {b}"])
        yield create_tag("h2", "Whole rows"), _render_paragraphs(findings)
        yield charts.draw_histogram(report["joint"]["posteriors"], axis, caption)
        yield create_tag("p.muted", caption, " ", losses)


def _render_attribution(report: ReportData) -> Iterator[Content]:
    if sentences := attribution_text.describe_attribution(report):
        yield create_tag("h2", attribution_text.ATTRIBUTION_TITLE), _render_paragraphs(sentences)


def _render_synthetic(report: ReportData) -> Iterator[Content]:
    if report["synthetic"]:
        yield (
            create_tag("h2", "Synthetic data"),
            _render_paragraphs(synthetic_text.describe_synthetic(report)),
        )
        rows = (
            (create_tag("span", name), create_tag("span.muted", f"{synthetic} / {floor}"))
            for synthetic, floor, name in synthetic_text.format_fidelity_rows(report)
        )
        yield create_tag("div.correlations", rows)


def _render_shared_rows(report: ReportData) -> Iterator[Content]:
    if sentences := report_text.describe_shared_rows(report):
        yield create_tag("h2", "Shared rows"), _render_paragraphs(sentences)


def _render_rules(report: ReportData) -> Iterator[Content]:
    has_classifier = report["joint"] and report["joint"]["posteriors"]
    if has_classifier or report["where"]:
        yield create_tag("h2", "Where they differ")
    if report["where"]:
        rules, proportions = zip(*((rule["rule"], rule["share"]) for rule in report["where"]), strict=True)
        yield charts.draw_paired_bars(rules, list(zip(*proportions, strict=True)), "div.pairs.rules")
        a, b = report["labels"]
        yield create_tag(
            "p.muted", f"Shares of {a} and of {b}, on rows that played no part in finding the rules."
        )
    elif has_classifier:
        yield create_tag("p", "No short rule picks out rows that one table clearly has more of.")


def _render_correlation_changes(report: ReportData) -> Iterator[Content]:
    if changes := report_text.format_correlation_changes(report):
        rows = (
            (create_tag("span", terms), create_tag("span.muted", f"{a} → {b}")) for a, b, terms in changes
        )
        yield create_tag("h2", "Correlations that changed"), create_tag("div.correlations", rows)


def _render_balance(report: ReportData) -> Iterator[Content]:
    if balance := design_text.format_balance(report):
        rows = ((create_tag("span", name), create_tag("span.muted", f"{a} → {b}")) for a, b, name in balance)
        yield (
            create_tag("h2", "Balance"),
            create_tag("p.muted", "Column (standardized difference), weighted means"),
        )
        yield create_tag("div.correlations", rows)


def _render_paragraphs(sentences: list[str]) -> Markup:
    return create_tag("div", (create_tag("p", sentence) for sentence in sentences))


def _render_bullets(sentences: list[str]) -> Content:
    return create_collapsible_list("ul", [create_tag("li", sentence) for sentence in sentences])

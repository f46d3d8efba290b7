"""The sentences of the report's section on the inputs and their relation to the target."""

from collections.abc import Iterator

from howfar.render.messages import format_name_list
from howfar.render.report_text import ReportData, format_p_value, format_percent

ATTRIBUTION_TITLE = "Inputs or relation"


def describe_attribution(report: ReportData) -> list[str]:
    """Return no sentences unless the comparison had a target or a loss."""
    attribution = report["attribution"]
    if not attribution:
        return []
    return [
        *_describe_shifts(attribution, *report["labels"]),
        *(_describe_loss(attribution["loss"], *report["labels"]) if attribution["loss"] else ()),
    ]


def _describe_shifts(attribution: ReportData, a: str, b: str) -> Iterator[str]:
    covariate, conditional = attribution["covariate_shift"], attribution["conditional_shift"]
    columns = f": {format_name_list(covariate['columns'], 5)}" if covariate["columns"] else ""
    yield f"The inputs {_describe_test(covariate, 'show')}{columns}."
    subject = f"The relation of {attribution['target']} to the inputs"
    if attribution["target"] is not None:
        reason = conditional["untested"]
        yield (
            f"{subject} was not tested: {reason}."
            if reason
            else f"{subject} {_describe_test(conditional, 'shows')}."
        )
    for rule in conditional["where"]:
        shares = " and ".join(
            f"{format_percent(share)} of {name}" for share, name in zip(rule["share"], (a, b), strict=True)
        )
        yield f"It changed where {rule['rule']} ({shares})."
    if any(outside := attribution["outside_overlap"] or ()):
        first, second = map(format_percent, outside)
        yield f"{first} of {a} and {second} of {b} lie outside the region that both tables cover."


def _describe_test(test: ReportData, verb: str) -> str:
    return f"{'changed' if test['different'] else f'{verb} no change'} ({format_p_value(test['p_value'])})"


def _describe_loss(loss: ReportData, a: str, b: str) -> Iterator[str]:
    def format_estimate(key: str, sign: str = "+") -> str:
        low, high = loss[f"{key}_interval"]
        return f"{loss[key]:{sign}.3g} ({low:{sign}.3g} to {high:{sign}.3g})"

    (first, second), name = loss["mean"], loss["column"]
    if loss["total"] is not None:
        yield f"The mean of {name} went from {first:.3g} to {second:.3g}: {format_estimate('total')}."
    if loss["untested"]:
        yield f"The effect of the inputs on {name} was not estimated: {loss['untested']}."
    elif loss["expected"] is not None:
        yield (
            f"The mean of {name} is {first:.3g} in {a}. If the relation has not changed, {b}'s inputs give "
            f"{format_estimate('expected', '')}."
        )
    else:
        inputs, relation = map(format_estimate, ("covariate", "conditional"))
        yield f"The inputs account for {inputs}, and the relation for {relation}."

"""The self-contained HTML report."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from kinverify.evaluation import Result
from kinverify.reports import plots, text


def report_page(result: Result) -> str:
    templates = Environment(loader=PackageLoader("kinverify.reports", "."), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("report.html").render(
        summary=result.summary,
        text=text,
        roc=plots.roc_curves(result.scores),
        histograms=plots.score_histograms(result.scores),
        patches=plots.patch_maps(result.summary["patches"]),
        reliability=plots.reliability_diagram(text.named_cases(result.summary)),
        max_panels=plots.MAX_PANELS,
    )

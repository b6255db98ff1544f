"""Results to tables, plots, HTML and pictures. Names load on first use, since plots and statistics import slowly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kinverify.reports.answers import save_explanation as save_explanation
    from kinverify.reports.comparisons import comparison_document as comparison_document
    from kinverify.reports.documents import Document as Document
    from kinverify.reports.flow import flow_picture as flow_picture
    from kinverify.reports.flow import flow_to_rgb as flow_to_rgb
    from kinverify.reports.flow import sift_to_rgb as sift_to_rgb
    from kinverify.reports.page import report_page as report_page
    from kinverify.reports.rankings import save_ranking as save_ranking
    from kinverify.reports.run import save_run as save_run
    from kinverify.reports.text import summary_text as summary_text

_MODULES = {
    "Document": "documents",
    "comparison_document": "comparisons",
    "flow_picture": "flow",
    "flow_to_rgb": "flow",
    "report_page": "page",
    "save_explanation": "answers",
    "save_ranking": "rankings",
    "save_run": "run",
    "sift_to_rgb": "flow",
    "summary_text": "text",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

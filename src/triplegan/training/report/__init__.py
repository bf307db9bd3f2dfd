"""Evaluation during training, and the final report: `summary.json`, `report.html` and sample grids."""

from triplegan.training.report.workload import REPORT_OVERHEAD_SECONDS, count_classified_images
from triplegan.training.report.writing import evaluate_during_training, write_report

__all__ = ["REPORT_OVERHEAD_SECONDS", "count_classified_images", "evaluate_during_training", "write_report"]

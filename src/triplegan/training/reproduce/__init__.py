"""Reproduction of the papers' tables: their definitions, the training runs, and the result files."""

from triplegan.training.reproduce.runner import reproduce_table
from triplegan.training.reproduce.tables import TABLES

__all__ = ["TABLES", "reproduce_table"]

"""Classifier and generator metrics. Import the modules individually: their dependencies load slowly."""

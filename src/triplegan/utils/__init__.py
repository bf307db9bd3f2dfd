"""Errors, settings, files, devices and logging. Nothing here depends on the rest of the package."""

"""Convert sources to pixels of one `ImageFormat`: value ranges, no-data, resizing."""

"""Read and write tables, and assign their labels to images."""

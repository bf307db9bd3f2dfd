"""One module per image file format. `dispatch` selects among them."""

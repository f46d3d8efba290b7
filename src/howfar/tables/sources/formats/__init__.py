"""One reader per format; `opening` selects among them."""

"""Documents in, clean and leak-free text out."""

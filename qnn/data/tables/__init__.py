"""Tables. A file or DataFrame becomes a grid of cells, and a schema turns the cells into floats."""

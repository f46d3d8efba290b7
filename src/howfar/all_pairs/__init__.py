"""Measures between all pairs of two batches: `pairwise` and `nearest`.

`configured_measure` resolves the measure and `batches` reads the arguments. `tiling` selects the
fastest algorithm for a tile of the matrix. `matrix` assembles the tiles and `neighbors` searches them.
"""

"""Type inference: one type per column, however each table was saved.

`collection` computes the `statistics` of every column. From those, `planning` creates one of the `parsers`
per column and table. `typed_tables` runs these steps.
"""

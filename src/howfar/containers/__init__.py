"""Recognition and conversion of arrays, frames and other containers. Polars is imported lazily."""

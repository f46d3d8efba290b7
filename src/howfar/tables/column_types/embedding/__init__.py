"""The `embedding` type, and the comparison of text through its embeddings."""

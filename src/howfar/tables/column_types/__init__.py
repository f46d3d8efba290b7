"""One module per column type. `base` defines the interface, and `registry` lists the types."""

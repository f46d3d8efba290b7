"""Speed, accuracy, level and power, each beside its peers. Run with `make bench`."""

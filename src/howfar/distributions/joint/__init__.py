"""Joint probability tables of named, discrete variables."""

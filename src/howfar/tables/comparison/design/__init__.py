"""The sampling design of a comparison: its detection, and the statistics of columns under it."""

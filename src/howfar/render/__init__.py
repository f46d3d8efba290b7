"""Renders plain data as terminal text, HTML and plots. No module here computes a statistic."""

"""Samplers with densities, for Monte Carlo estimates."""

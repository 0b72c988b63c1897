"""Pilots, data sets, networks, training and evaluation. Only this package imports torch."""

"""Scripted pilots, and the training and evaluation of stick networks in the stadium."""

"""Estimation of the vehicle's state and the gates' poses."""

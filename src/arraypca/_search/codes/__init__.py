"""Fit a code, and turn rows into codes and back."""

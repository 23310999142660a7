"""Devices, precisions and linear algebra, with all that differs between array libraries."""

"""The columns' statistics, and the standardizer that centres and scales rows by them.

`summary` has those statistics in a form that can be merged, and `holes` the formulas by which a
fitted model guesses a row's missing cells.
"""

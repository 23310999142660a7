"""Multiply the rows of a fit more quickly than a plain product of floats does.

`int8` and `int16` make a scatter from integers, and `sweep` multiplies sparse rows. `sampling`
multiplies nothing: it chooses the shift and the scale that a pass needs before it starts.
"""

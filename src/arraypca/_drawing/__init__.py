"""The parts that the plots and the report of `arraypca fit` are both drawn with."""

"""The heavy loops. Each takes raw blocks and a standardizer, so that it can fuse the two.

Every kernel has a portable form in the array API. A shortcut for one library sits behind the same
function, and is tested against that form.
"""

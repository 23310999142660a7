"""Write models and tables, so that each file appears whole or not at all.

`drafts.atomically` keeps that promise. `archive.write` calls it itself, while the writers of tables
fill a draft that their caller has got from it.
"""

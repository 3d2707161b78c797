"""The cases of each operator, in a file named as its own.

A file has a generator of cases for any of the sections `headline`, `tiny`, `cliffs` and `growth`.
`suites.py` says what each is for.
"""

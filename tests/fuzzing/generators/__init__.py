"""Valid arguments that reach further than a row's examples do, in a file for each operator.

A function here is named as a schema, and takes a `Draw`. An operator needs none to be fuzzed.
One named `beside_` and a schema gets the arguments of each direct call of that schema's kernel.
"""

"""One row for each operator. Any `Row` at the top of a file in this folder is in the table."""

from ascend_ops.library.discovery import import_submodules
from ascend_ops.testing.table import Row

_values = [value for module in import_submodules(__name__) for value in vars(module).values()]
TABLE = tuple({value.name: value for value in _values if isinstance(value, Row)}.values())

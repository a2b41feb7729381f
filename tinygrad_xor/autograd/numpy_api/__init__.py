"""NumPy's functions, composed from the ops. Importing a module here registers its functions."""

from . import arranging, entrywise, products, reducing, selecting
from .table import FUNCTIONS, call_function, call_ufunc, public_name

__all__ = [
    "FUNCTIONS",
    "arranging",
    "call_function",
    "call_ufunc",
    "entrywise",
    "products",
    "public_name",
    "reducing",
    "selecting",
]

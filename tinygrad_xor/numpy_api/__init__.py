"""NumPy's functions, composed from the ops. Importing a module here registers its functions."""

from . import arranging, entrywise, linalg, products, reducing, sampled, selecting, special
from .table import FUNCTIONS, call_function, call_ufunc, public_name

__all__ = [
    "FUNCTIONS",
    "arranging",
    "call_function",
    "call_ufunc",
    "entrywise",
    "linalg",
    "products",
    "public_name",
    "reducing",
    "sampled",
    "selecting",
    "special",
]

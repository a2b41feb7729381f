import gc
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import tinygrad_xor as tx

# A shell starts a background job with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

quick = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=25, **quick)
settings.register_profile("long", max_examples=1000, **quick)  # --hypothesis-profile=long
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # or each collection goes through every test and library again
    gc.set_threshold(50_000)  # graphs are many small objects, and have no cycles


@pytest.fixture(autouse=True)
def _seeded(doctest_namespace):
    doctest_namespace.update(np=np, tx=tx)
    tx.manual_seed(0)

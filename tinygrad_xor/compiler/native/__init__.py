from ..numpy_backend import NumPyBackend


def build(program, binding, samples):
    return NumPyBackend(program, binding)

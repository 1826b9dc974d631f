import contextlib

RULES = []


@contextlib.contextmanager
def shared_kernels():
    yield


def tune_process():
    pass

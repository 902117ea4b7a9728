class Error(Exception):
    """torchbpf could not do what was asked. The message says why, and what to do next."""

    __module__ = "torchbpf"


class WatchWarning(UserWarning):
    """The job goes on, but is not watched."""

    __module__ = "torchbpf"

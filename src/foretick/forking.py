"""Whether worker processes may be forked, which saves each of them about a second of imports."""

import sys
import threading

_is_fork_allowed = False


def allow_fork() -> None:
    """Called when the command line starts. A process that loaded NumPy earlier has run code of unknown state."""
    global _is_fork_allowed
    _is_fork_allowed = sys.platform == "linux" and "numpy" not in sys.modules


def forbid_fork() -> None:
    """Called before a store is opened, since a child would inherit its file locks and connections."""
    global _is_fork_allowed
    _is_fork_allowed = False


def can_fork() -> bool:
    """A child would also inherit the locks that other threads hold."""
    return _is_fork_allowed and threading.active_count() == 1

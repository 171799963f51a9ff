"""A real-time POMDP planner for robots that cannot see their own state."""

import lazy_loader

# The public names are those in __init__.pyi. They load on first use, so that `pomcp --help` does
# not wait for numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

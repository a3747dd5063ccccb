"""One function for each command. Each is imported when it is first used; the stub lists them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

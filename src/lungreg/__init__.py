"""Lung CT registration. Everything here is in LPS millimetres and Hounsfield units.

Research software, not a medical device.
"""

import lazy_loader

__version__ = "0.2.0.dev0"

# Importing torch takes a second, so each name in `__init__.pyi` is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""Let a stock model call our functions in place of some of its own, for which transformers offers no hook."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

_lock = threading.RLock()  # the functions are globals, which all models of an architecture share


@contextmanager
def standing_in(module: nn.Module, **functions: Callable[..., Any]) -> Iterator[None]:
    """Replace those of the functions that the source file of a module has, for this thread and this context alone."""
    source, thread = vars(sys.modules[type(module).__module__]), threading.get_ident()

    def either(ours: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *given, **named: (ours if threading.get_ident() == thread else own)(*given, **named)

    with _lock:
        originals = {name: source[name] for name in functions if name in source}
        source.update({name: either(functions[name], own) for name, own in originals.items()})
        try:
            yield
        finally:
            source.update(originals)

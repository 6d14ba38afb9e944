"""Phylogenetic models fitted by EM, with the hidden substitutions on every branch."""

__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    """Import the public names of __init__.pyi on first use: numba and Qt are slow to load.

    lazy_loader itself is deferred, because the command cannot handle Ctrl-C until this module has been imported.
    """
    import lazy_loader

    get_public_attribute, list_public_names, public_names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=get_public_attribute, __dir__=list_public_names, __all__=public_names)
    return public_names if name == "__all__" else get_public_attribute(name)


def __dir__() -> object:
    return __getattr__("__all__")

"""The one exception that means "mend the input", as opposed to a fault in lungreg."""


class InputError(ValueError):
    """Bad input or usage. The message names the cause; the command line exits with status 2."""

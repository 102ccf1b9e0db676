"""The errors and the warning that every layer raises. A message names the cause and what to do about it."""

import warnings


class GGUFSmithError(Exception):
    """An input was refused."""


class FormatError(GGUFSmithError):
    """A file is damaged, or is not what it was given as."""


class UnsupportedError(GGUFSmithError):
    """The input is sound, but ggufsmith or the runtime it writes for cannot take it."""


class TransferError(GGUFSmithError):
    """A server refused a request, or could not be reached."""


class OptionError(GGUFSmithError, ValueError):
    """An argument is wrong, whatever the input holds."""


class WeightError(GGUFSmithError, ValueError):
    """A row holds a value that the target type cannot store."""

    def __init__(self, row: int, cause: str, tensor: str = "") -> None:
        super().__init__(row, cause, tensor)
        self.row = row
        self.cause = cause
        self.tensor = tensor

    def __str__(self) -> str:
        return (f"tensor {self.tensor!r}, " if self.tensor else "") + f"row {self.row}: {self.cause}"


class GGUFSmithWarning(UserWarning):
    """The work goes on, but its result may not be what was expected."""


def warn(message: str) -> None:
    warnings.warn(message, GGUFSmithWarning, stacklevel=2)

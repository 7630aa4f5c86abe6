"""The failures that a user can mend. The command line prints their message and no traceback."""

from collections.abc import Mapping
from typing import Any


class SteadyragError(Exception):
    """A run could not go on, for a reason that the message gives in full."""

    exit_status = 1


class InputError(SteadyragError):
    """Bad input or a bad recipe. The message names the file, the row or key, the cause and the mend."""

    exit_status = 2


class RegressionError(SteadyragError):
    """A measure fell by more than `fail_on_regression`. The results are on disk all the same."""

    exit_status = 3

    def __init__(self, message: str, metrics: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.metrics = metrics

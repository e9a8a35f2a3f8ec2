"""The errors that petac reports to its users."""


class InputError(ValueError):
    """Something that the user can mend. The message is one line that names the cause."""


class ModelError(RuntimeError):
    """A model's weights are missing or damaged."""

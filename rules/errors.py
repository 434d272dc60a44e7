"""Errors caused by invalid input, as opposed to bugs."""


class UserError(Exception):
    """An invalid file, option or setting. The message gives the location and the remedy."""


class InputError(UserError):
    """A rejected message or event. The code that raised it has changed no state."""


class UnknownAssistError(InputError):
    """Feedback names an assist that the stream has not started recently, as in a replay under another model."""

"""Every fault that is reported to a user."""

import json
from collections.abc import Iterable


class StepwellError(Exception):
    """The base of every error about a user's file, options or inputs."""


class ModelError(StepwellError):
    """The model cannot be read, or is not a valid program."""


class UnsupportedError(ModelError):
    """The model is valid, but uses something that stepwell does not implement."""


class OptionError(StepwellError):
    """An option does not fit the model or this machine."""


class InputError(StepwellError):
    """The arrays given to a model are not ones that it can run on."""


class CompilerError(StepwellError):
    """A pass crashed or left invalid IR."""


def quoted(text: str) -> str:
    """Put text from a model in double quotes, escaping whatever a terminal would act on."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return '"' + "".join(c if c.isprintable() and c not in '"\\' else json.dumps(c)[1:-1] for c in text) + '"'


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about a name that is not known: the nearest that is, or nothing."""
    import difflib  # only an error pays for it

    nearest = difflib.get_close_matches(name[:100], list(known), 1)
    return f"; did you mean {quoted(nearest[0])}?" if nearest else ""


def fill_in(message: str, values: Iterable[object]) -> str:
    """Show a value for each `{}`. The message may hold other braces, from a model's names."""
    first, *rest = message.split("{}")
    return first + "".join(f"{value}{text}" for text, value in zip(rest, values, strict=False))


def reason(error: Exception) -> str:
    """Why reading or writing a file failed, without the number and the path that an OSError adds."""
    return getattr(error, "strerror", None) or str(error)

"""Carrying a word's capitals over to another form of it."""

from itertools import takewhile


def cased_like(model: str, form: str) -> str:
    """The form with the model's capitals.

    >>> cased_like("iPad", "ipads"), cased_like("Went", "go"), cased_like("GO", "went")
    ('iPads', 'Go', 'WENT')
    """
    if "I" in (model, form):  # Its capital is its own.
        return form
    if model.islower():
        return form.lower()
    if model.isupper() and len(model) > 1:
        return form.upper()
    shared = len(list(takewhile(bool, map(str.__eq__, model.lower(), form.lower()))))
    if not shared and model[0].isupper():
        return form[0].upper() + form[1:]
    return model[:shared] + form[shared:]

import pytest

from step_datagen import escape_line_breaks, same_text, unescape_line_breaks


@pytest.mark.parametrize(
    ("gold", "prediction", "same"),
    [
        ("a b", "  a \t b\n", True),
        ("a b", "a\nb", False),
        ("if a:\n    b  = 1", "\nif a: \n    b = 1\n", True),
        ("if a:\n    b", "if a:\nb", False),
        ("if a:\n    b", "if a:\n\tb", False),
        ("  a\n  b", "a\n  b", False),
        ("a\n\nb", "a\n  \nb", True),
        ("a\n\nb", "a\nb", False),
    ],
)
def test_only_line_breaks_and_indentation_count_in_exact_match(gold, prediction, same):
    assert same_text(gold, prediction) == same_text(prediction, gold) == same


@pytest.mark.parametrize("text", ["a\nb\r", "&#10;", "&#38;#10;", "&\n#10;", "R&D &#8204;"])
def test_any_text_comes_back_from_one_line(text):
    line = escape_line_breaks(text)
    assert line.splitlines() == [line]
    assert unescape_line_breaks(line) == text

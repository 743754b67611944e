import json
import pickle

import pytest

import bnppl as bn
from bnppl.utils.errors import InputError
from bnppl.utils.messages import Message, Option

EXCLUDE = Option("exclude", ["x"])


def test_message_formats_values_as_f_strings_do():
    name, count, width = "a'b", 12345.678, 12
    assert Message(t"{name!r} {count:{width},.1f} {[name]} {None} {{}}") == (
        f"{name!r} {count:{width},.1f} {[name]} {None} {{}}"
    )


def test_message_join_retains_options():
    message = Message("\n").join(["a", t"use {EXCLUDE}", Message(t"or {Option('sep')}")])
    assert json.dumps(message) == json.dumps("a\nuse exclude=['x']\nor sep=")
    assert message.render(lambda option: option.name.upper()) == "a\nuse EXCLUDE\nor SEP"


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_input_error_retains_hint_when_wrapped_and_pickled(protocol):
    cause = InputError(t"Use {EXCLUDE}.")
    error = pickle.loads(pickle.dumps(InputError(t"Cannot read it. {cause}"), protocol))
    assert str(error) == "Cannot read it. Use exclude=['x']."
    assert error.hint == (EXCLUDE,)


def test_convergence_warning_has_plain_text_and_keeps_its_options():
    warning = bn.ConvergenceWarning(Message(t"Try {Option('draws', 10)}."))
    assert (type(str(warning)), str(warning)) == (str, "Try draws=10.")
    assert warning.args[0].render(lambda option: option.name) == "Try draws."

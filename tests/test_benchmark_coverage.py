import inspect
import re

import bnppl as bn
from bnppl.cli import app
from tests.benchmarks.calls.cases import CASES
from tests.benchmarks.calls.rows import register_all_cases


def iterate_public_calls():
    """Yield `(prefix, name)` pairs. Result classes are timed by the calls that create them."""
    for name in bn.__all__:
        if inspect.ismodule(item := getattr(bn, name)):
            functions = (
                member_name
                for member_name in item.__all__
                if inspect.isroutine(getattr(item, member_name))
            )
            yield from ((f"{name}.", member_name) for member_name in functions)
        elif not (inspect.isclass(item) and issubclass(item, Exception)):
            yield "bn.", name
    yield from (("bnppl ", name) for name in app if not name.startswith("-"))


def test_benchmarks_cover_every_public_function_and_command():
    register_all_cases()
    calls = list(iterate_public_calls())
    assert ("bnppl ", "learn") in calls
    assert not [
        prefix + name
        for prefix, name in calls
        if not any(re.search(rf"{re.escape(prefix)}.*\b{name}\b", row) for row in CASES)
    ]

"""The secrets that the user's own code and command line hold. This is pure."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from crashmatrix.model.secret_names import is_secret, secrets_inside
from crashmatrix.model.secrets import HIDDEN, Secrets
from crashmatrix.model.user_environment import PrivateEnvironment
from crashmatrix.reading.languages import parsed

_PLAIN_VALUE = re.compile(r"[A-Za-z]{0,12}|\d{1,5}|[a-z]{2}_[A-Z]{2}(\.[\w-]+)?|C\.UTF-?8")


def shown_value(name: str, value: str, environment: PrivateEnvironment) -> str | None:
    """Return a variable's value if others may see it: a plain word or a loader's setting, say."""
    if name in environment.public.variables:
        shown = environment.public.variables[name]
        return None if HIDDEN in shown else shown
    return value if _PLAIN_VALUE.fullmatch(value) and not is_secret(name, value) else None


def secrets_in_arguments(arguments: Sequence[str]) -> Secrets:
    """Find values such as those of `--token VALUE`, `--token=VALUE` and a URL's login."""
    values = []
    for option, following in pairwise((*arguments, "")):
        name, equals, value = option.partition("=")
        if equals or name.startswith("-"):
            value = value if equals else following
            if is_secret(name.lstrip("-"), value):
                values.append(value)
        values += secrets_inside(option)
    return Secrets.of_values(values)


def secrets_in_code(source: bytes) -> Secrets:
    """Find the strings that are assigned or passed under a name such as `API_KEY` or `password`."""
    tree, values = parsed(source), list[str]()
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            values += secrets_inside(node.value)
        for name, value in _named_values(node):
            is_text = isinstance(value, ast.Constant) and isinstance(value.value, str)
            if value and is_text and is_secret(name, text := ast.literal_eval(value)):
                values.append(text)
    return Secrets.of_values(values)


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    match node:
        case ast.Assign(targets=targets, value=value):
            yield from ((ast.unparse(target), value) for target in targets)
        case ast.AnnAssign(target=target):
            yield ast.unparse(target), node.value
        case ast.keyword(arg=str(name), value=value):
            yield name, value
        case ast.Dict(keys=keys, values=values):
            for key, value in zip(keys, values, strict=True):
                yield ast.unparse(key) if key else "", value
        case ast.Call(args=[ast.Constant(value=str(name)), value]):
            yield name, value  # as in os.environ.get("TOKEN", "...")
        case ast.arguments(args=parameters, defaults=defaults):
            names = [parameter.arg for parameter in parameters]
            yield from zip(reversed(names), reversed(defaults), strict=False)

"""What follows `python`, taken apart as the interpreter does."""

import re
from collections.abc import Mapping, Sequence

import msgspec

_PROGRAM_OPTION = re.compile(r"(?s)-([^-XWcm]*)([cm])(.*)")
_TAKES_A_VALUE = re.compile(r"-[^-XW]*[XW]|--check-hash-based-pycs")


class PythonArguments(msgspec.Struct, frozen=True):
    flags: tuple[str, ...]
    # A script, or `-c` or `-m` and its value as two words; then the program's own arguments.
    program: tuple[str, ...]

    @classmethod
    def of(cls, words: Sequence[str]) -> "PythonArguments":
        index = 0
        while index < len(words) and words[index].startswith("-") and words[index] != "-":
            if words[index] == "--":
                return cls(tuple(words[:index]), tuple(words[index + 1 :]))
            if found := _PROGRAM_OPTION.fullmatch(words[index]):
                flags = (*words[:index], *([f"-{found[1]}"] if found[1] else []))
                return cls(flags, (f"-{found[2]}", *filter(None, [found[3]]), *words[index + 1 :]))
            index += 2 if _TAKES_A_VALUE.fullmatch(words[index]) else 1
        return cls(tuple(words[:index]), tuple(words[index:]))

    @property
    def script(self) -> str | None:
        return next((word for word in self.program[:1] if word not in ("-", "-c", "-m")), None)

    def optimisation(self, env: Mapping[str, str]) -> int:
        """Return the optimization level, 0 to 2, that `-O` and PYTHONOPTIMIZE set."""
        letters = (re.match(r"-([^-XW]*)", flag) for flag in self.flags)
        level = sum(found[1].count("O") for found in letters if found)
        if (variable := env.get("PYTHONOPTIMIZE")) and not self.ignore_variables:
            level = max(level, int(variable[:9]) if variable.isdecimal() else 1)
        return min(level, 2)

    @property
    def ignore_variables(self) -> bool:
        return any(re.match(r"-[^-XW]*?[EI]", flag) for flag in self.flags)

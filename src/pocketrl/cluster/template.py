"""A command with `{column}` in it, and the rules that keep a cell from running as code."""

import difflib
import re
from collections.abc import Mapping, Sequence, Set
from pathlib import PureWindowsPath

from pocketrl.base.errors import PocketError, unknown

NUMBER = "#"
# `{{text}}` or `{text}`. As in a shell, `${HOME}` is neither.
BRACES = re.compile(r"\{\{([^{}]*)\}\}|(?<!\$)\{([^{}]*)\}")
PLAIN_NAME = re.compile(r"\w[\w .-]*")
GNU_PARALLELS = re.compile(r"\d*(\.|/|//|/\.|%)?")  # its placeholders: {}, {.}, {1/} and the like
MISSPELT = 0.8  # how like a column's name other text in braces must be, to count as meant for it

# Programs that run an argument as code, and the option before that argument.
INTERPRETERS = {
    r"(a|ba|da|k|z|c|tc|fi)?sh|su": r"-[a-z]*c[a-z]*",
    r"python[\d.]*": r"-[a-zA-Z]*c",
    r"perl|ruby|rscript": r"-[a-z]*[eE]",
    r"node": r"-[ep]+|--eval|--print",
    r"php": r"-r",
}
WINDOWS_SHELLS = r"cmd|powershell|pwsh|.*\.(bat|cmd)"  # these join all their arguments into code
# No list of interpreters is complete, so a cell that is only part of an argument is judged too.
QUOTES_OR_EXPANDS = re.compile(r"""['"`\\$*?\[\]{}~;&|<>\r\n]""")
# File names often hold these, as in "photo (1)". They pass where the rest reads as a name.
CALLS_OR_COMMENTS = re.compile(r"[()#!]")
NAME_OR_OPTION = re.compile(r"[\w./\\=:,@-]*")


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def mentioned(words: Sequence[str]) -> set[str]:
    """Return all that stands in braces, folded. Which of it names a column, the table tells."""
    return {fold(name) for word in words for _, name in BRACES.findall(word)} - {"", NUMBER}


class Word:
    """One argument of the command.

    Attributes:
        names: Those of its placeholders, as they were typed.
        texts: What stands before, between and after them.
    """

    def __init__(self, typed: str, header: Sequence[str]) -> None:
        self.typed = typed
        self.names: list[str] = []
        self.texts = [""]
        columns, done = set(map(fold, header)) - {""}, 0
        for found in BRACES.finditer(typed):
            escaped, name = found.groups()
            self.texts[-1] += typed[done : found.start()]
            done = found.end()
            if not _is_placeholder(name if escaped is None else escaped, columns):
                self.texts[-1] += found[0]
            elif escaped is not None:
                self.texts[-1] += f"{{{escaped}}}"
            else:
                if name != NUMBER:
                    check_column(name, header)
                self.names.append(name)
                self.texts.append("")
        self.texts[-1] += typed[done:]
        self.columns = list(map(fold, self.names))

    @property
    def is_whole_cell(self) -> bool:
        return self.texts == ["", ""]

    def fill(self, cells: Mapping[str, str]) -> str:
        """`cells` is a row, by folded name."""
        pairs = zip(self.columns, self.texts[1:], strict=True)
        return self.texts[0] + "".join(cells[column] + text for column, text in pairs)

    def check_cells(self, cells: Mapping[str, str]) -> None:
        """Refuse a cell that could change the meaning of the text around it."""
        if self.is_whole_cell:
            return
        for name, column in zip(self.names, self.columns, strict=True):
            found = QUOTES_OR_EXPANDS.search(cells[column])
            if not (found or NAME_OR_OPTION.fullmatch("".join(self.texts))):
                found = CALLS_OR_COMMENTS.search(cells[column])
            if found:
                raise PocketError(
                    f"The cell {cells[column]!r:.80} holds {found[0]!r}, and would stand inside "
                    f"the longer argument {self.typed!r:.80}, where it could run as code. "
                    f"{_how_to_pass(name)} Or give the whole argument a column of its own."
                )


def check_column(name: str, header: Sequence[str]) -> None:
    """Refuse a name that is not that of exactly one column."""
    count = sum(fold(each) == fold(name) for each in header if each)
    if count == 1:
        return
    if count:
        raise PocketError(f"More than one column is named {name!r}.")
    literally = f"For the braces themselves, write {{{{{name}}}}}."
    if GNU_PARALLELS.fullmatch(name):
        example = next(filter(None, header), NUMBER)
        raise PocketError(f"{{{name}}} names no column, unlike {{{example:.80}}}. {literally}")
    raise PocketError(f"{unknown('column', name, filter(None, header))} {literally}")


def refuse_cells_in_code(command: Sequence[Word]) -> None:
    """Refuse a placeholder in what a known interpreter runs, whatever the cells hold."""
    for index, word in enumerate(command):
        program = PureWindowsPath(word.typed).name.lower().removesuffix(".exe")
        for code in _code(program, command[index + 1 :]):
            if names := [name for name in code.names if name != NUMBER]:
                raise PocketError(
                    f"{{{names[0]}}} stands in text that {word.typed} would run as code, so a "
                    f"cell could run anything. {_how_to_pass(names[0])} For the braces "
                    f"themselves, write {{{{{names[0]}}}}}."
                )


def _is_placeholder(text: str, columns: Set[str]) -> bool:
    """Other text in braces, such as an awk program or JSON, is passed on as it is."""
    if text == NUMBER or PLAIN_NAME.fullmatch(text) or GNU_PARALLELS.fullmatch(text):
        return True
    if fold(text) in columns:
        return True
    odd_names = [name for name in columns if not PLAIN_NAME.fullmatch(name)]
    return bool(difflib.get_close_matches(fold(text), odd_names, cutoff=MISSPELT))


def _code(program: str, arguments: Sequence[Word]) -> Sequence[Word]:
    if re.fullmatch(WINDOWS_SHELLS, program):
        return arguments
    for programs, option in INTERPRETERS.items():
        if re.fullmatch(programs, program):
            announced = False
            for word in arguments:
                if not word.typed.startswith("-"):  # the code, or a script that gets the rest
                    return [word] if announced and not word.is_whole_cell else []
                announced = announced or bool(re.fullmatch(option, word.typed))
    return []


def _how_to_pass(name: str) -> str:
    return f"""Pass it as a whole argument, as in: sh -c 'echo "$1"' sh '{{{name}}}'."""

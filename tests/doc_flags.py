"""Whether each flag in a page of the manual belongs to the command that it is given for."""

import re
from functools import cache

from tests.commands import MAINS, arguments_of, parser_of

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
OTHER_PROGRAMS_FLAGS = {
    *("--generate", "--long", "--node-ip-address", "--head", "--port", "--address"),
    *("--standalone", "--nproc-per-node", "--private"),
}


@cache
def flags_by_command():
    """As in `{"step-train predict": {"--model", ...}, ...}`."""
    flags = {}
    for program in MAINS:
        for command, action in arguments_of(parser_of(program)):
            flags.setdefault(command, {"--help"}).update(action.option_strings)
    return flags


def commands_starting(code):
    """Those that `code` starts with. `export` is a command of several programs."""
    words = code.split()
    found = set()
    for command in flags_by_command():
        program, *names = command.split()
        named = words[1:] if words[:1] == [program] else words
        given = [word for word in named[: len(names)] if not word.startswith("-")]
        if given == names[: len(given)] and (given or words[:1] == [program]):
            found.add(command)
    return found


def flags_of(commands):
    return {flag for command in commands for flag in flags_by_command()[command]}


def misplaced_flags(page):
    """A flag that follows a command is that command's. Any other is of one that the page names.

    The flags in blocks of shell commands are left out, since those are parsed or run.
    """
    blocks = BLOCK.findall(page)
    prose = BLOCK.sub("", page)
    spans = [code for span in re.findall(r"`([^`]+)`", prose) for code in span.split(" | ")]
    lines = [line for _, block in blocks for line in block.splitlines()]
    calls = [call for line in lines for call in re.findall(rf"(?:{'|'.join(MAINS)}) [^|]*", line)]
    named = {command for code in (*spans, *calls) for command in commands_starting(code)}

    misplaced = set()
    for code in spans:
        if commands := commands_starting(code):
            wrong = set(FLAG.findall(code)) - flags_of(commands)
            misplaced |= {f"{flag} in `{code}`" for flag in wrong}
    in_python = "\n".join(block for language, block in blocks if language == "python")
    mentioned = set(FLAG.findall(prose + in_python))
    return misplaced | (mentioned - flags_of(named) - OTHER_PROGRAMS_FLAGS)

"""Running a command: its argument parser, its log, and one way to report a user's mistake."""

import argparse
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from msgspec import Struct

from step_datagen.console.config_file import with_config
from step_datagen.console.flags import add_flags
from step_datagen.console.help_page import help_page, usage_line
from step_datagen.console.repeated_flags import Append, Store, Switch
from step_datagen.console.signals import handling_signals
from step_datagen.console.threads import limit_thread_spinning
from step_datagen.errors import StepError, without_secrets
from treeops import TreeopsError


class CommandParser(argparse.ArgumentParser):
    """Takes no abbreviated flag, which a later flag could make ambiguous. Subcommands inherit.

    A flag that is given twice loses no value: lists add up, and anything else must agree.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self.register("action", None, Store)
        self.register("action", "append", Append)
        self.register("action", argparse.BooleanOptionalAction, Switch)
        self.given: dict[argparse.Action, Any] = {}
        """The values so far, during parsing."""
        self._common: Sequence[str] = ()

    @cached_property
    def commands(self) -> "argparse._SubParsersAction[CommandParser]":
        return self.add_subparsers(required=True, metavar="COMMAND")

    @property
    def _is_command(self) -> bool:
        """Whether it runs something, and is not only a list of subcommands."""
        return self.get_default("run") is not None

    def add_command(
        self, name: str, run: Callable[[argparse.Namespace], object], *settings: type[Struct]
    ) -> "CommandParser":
        """Add a subcommand with the flags of `settings`. Its help is the docstring of `run`."""
        summary = (run.__doc__ or "").partition("\n")[0]
        command = self.commands.add_parser(name, help=summary, description=run.__doc__)
        command.set_defaults(run=run)
        command.add_argument(
            "--config", metavar="FILE", help="a TOML file whose keys are these flags; a flag wins"
        )
        for struct in settings:
            add_flags(command, struct)
        return command

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._is_command:
            args = with_config(self, args)
        self.given.clear()
        return super().parse_known_args(args, namespace)

    def show_first(self, *flags: str) -> None:
        """Name the flags that most users set. `--help` lists them after the required ones."""
        self._common = flags

    def format_help(self) -> str:
        return help_page(self, self._common) if self._is_command else super().format_help()

    def format_usage(self) -> str:
        return usage_line(self) if self._is_command else super().format_usage()

    def require(self, flag: str, metavar: str, description: str, **options: Any) -> None:
        self.add_argument(flag, required=True, metavar=metavar, help=description, **options)

    def add_json_flag(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object")


def show_logs() -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("step_datagen", "step_trainer", "step_eval"):
        logging.getLogger(package).setLevel(logging.INFO)


@contextmanager
def starting_up() -> Iterator[None]:
    """Load modules and models in here. The garbage collector would add a tenth to that time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> int:
    """Call the chosen subcommand's `run` with the flags, and return the exit status."""
    show_logs()
    limit_thread_spinning()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Results are UTF-8 in any locale, as our inputs are. A path among them need not be.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        flags = parser.parse_args(argv)
        with handling_signals([signal.SIGTERM], _terminate):
            status = flags.run(flags)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (StepError, TreeopsError, OSError) as error:
        print(f"{parser.prog}: error: {without_secrets(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 130
    except _Terminated:
        print(f"{parser.prog}: terminated", file=sys.stderr)
        return 143
    return status if isinstance(status, int) else 0


class _Terminated(BaseException):
    pass


def _terminate(number: int, frame: object) -> None:
    """Unwind the command as Ctrl-C does, so that workers and locks are let go."""
    raise _Terminated

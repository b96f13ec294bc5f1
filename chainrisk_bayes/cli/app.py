"""The `chainrisk` program: how a function becomes a command, and how the help groups the commands by job."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from typer.core import TyperCommand, TyperGroup

from chainrisk_bayes.cli.options import Reading
from chainrisk_bayes.errors import ChainRiskError
from chainrisk_bayes.progress import working
from chainrisk_bayes.version import __version__

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

type Command = Callable[..., None]


class Job(StrEnum):
    """The headings of the help, in its order."""

    MAIN = "The main job"
    LEDGERS = "Ledgers and traces"
    CHECKING = "Checking a model"
    TREES = "Fault trees"
    DECISIONS = "Decisions"
    SIMULATION = "Simulation and the review"


_JOB_OF: dict[str, Job] = {}


class _GroupedByJob(TyperGroup):
    def format_commands(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        width = max(map(len, _JOB_OF))
        for job in Job:
            names = [name for name, own in _JOB_OF.items() if own is job]
            with formatter.section(job):
                formatter.write_dl([(name.ljust(width), self.commands[name].help or "") for name in names])


class _ReadingEach(TyperCommand):
    def parse_args(self, ctx: "Context", args: list[str]) -> list[str]:
        """Typer keeps no order between options, which alone says whose a repeated option on reading is."""
        for flag in (f"--{field.name}" for field in fields(Reading)):
            places = _places(args, flag)
            if len(places) > 1:
                if not any(flag in option.opts and option.multiple for option in self.params):
                    raise ChainRiskError(f"{flag} holds for all the files, so give it once.")
                args = _with_one_for_each_ledger(args, flag)
        return super().parse_args(ctx, args)


def _places(args: list[str], flag: str) -> list[int]:
    return [place for place, word in enumerate(args) if word.partition("=")[0] == flag]


def _with_one_for_each_ledger(args: list[str], flag: str) -> list[str]:
    """Return the arguments with `flag` once for each ledger, in their order, and empty where a ledger has none."""
    ledgers = [*_places(args, "--ledger"), *_places(args, "--against")]
    places = _places(args, flag)
    if not ledgers or (places[-1] == len(args) - 1 and args[-1] == flag):
        return args
    if len(places) == len(ledgers):
        owners = sorted(ledgers)
    else:
        owners = [max((ledger for ledger in ledgers if ledger < place), default=-1) for place in places]
    if -1 in owners or len(set(owners)) < len(owners):
        raise ChainRiskError(f"Give {flag} once for all the ledgers, or each time after the --ledger that it is for.")
    values = [args[place + 1] if args[place] == flag else args[place].partition("=")[2] for place in places]
    value_of = dict(zip(owners, values, strict=True))
    taken = {*places, *(place + 1 for place in places if args[place] == flag)}
    rest = [word for place, word in enumerate(args) if place not in taken]
    return [*(word for ledger in ledgers for word in (flag, value_of.get(ledger, ""))), *rest]


app = typer.Typer(
    cls=_GroupedByJob,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the release.")] = False,
) -> None:
    """Bayesian reliability of multi-step and multi-agent pipelines."""


def command(job: Job) -> Callable[[Command], Command]:
    """Register a function as the command of its name. A parameter that is a dataclass stands for all its fields."""

    def register(function: Command) -> Command:
        name = function.__name__.strip("_").replace("_", "-")
        _JOB_OF[name] = job
        return app.command(name, cls=_ReadingEach)(_with_groups_spread(function))

    return register


def _with_groups_spread(function: Command) -> Command:
    """Typer has no groups of options, so the signature that it reads is made to list their fields."""
    signature = inspect.signature(function)
    own = [parameter for parameter in signature.parameters.values() if not is_dataclass(parameter.annotation)]
    groups = {p.name: p.annotation for p in signature.parameters.values() if p not in own}
    shared = [option for group in groups.values() for option in inspect.signature(group).parameters.values()]

    @functools.wraps(function)
    def spread(**given: object) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        with working(function.__name__.strip("_").replace("_", " ")):
            function(**given)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared)]
    spread.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread

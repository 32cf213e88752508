"""Build the click commands from the option specs. Only the command that is invoked is built."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import click

import lstm_diagrams
from lstm_diagrams.cli.actions import execute_command
from lstm_diagrams.commands.registry import SHELL_COMMANDS
from lstm_diagrams.common.errors import suggest_name
from lstm_diagrams.common.option_specs import (
    COMMAND_OPTIONS,
    OPTION_DEFAULTS,
    OPTION_HEADINGS,
    OPTION_SPECS,
    format_flag,
)

_SUBJECT_HELP = (
    "A SUBJECT is a built-in name (see 'lstm-diagrams list'), a cell file (.toml), "
    "or a weights file of PyTorch, Keras or ONNX."
)
_STDOUT_FORMATS = {"trace": "CSV", "explore": "HTML"}


def create_root_command() -> click.Group:
    """Return the click group that holds all commands."""
    group = _LazyGroup(
        help=f"{lstm_diagrams.__doc__}\n\n{_SUBJECT_HELP}",
        epilog=_format_examples(["draw lstm", "compare char-lstm --text \"say('hi')\" -o cell.png", "draw --help"]),
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    return click.version_option(lstm_diagrams.__version__, message="%(prog)s %(version)s")(group)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SHELL_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in SHELL_COMMANDS:
            return _create_command(cmd_name)
        if ctx.resilient_parsing:
            return None
        raise click.UsageError(f"there is no command '{cmd_name}'. {suggest_name(cmd_name, SHELL_COMMANDS)}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, spec.summary) for name, spec in SHELL_COMMANDS.items()])


class _GroupedHelpCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                records.setdefault(OPTION_HEADINGS.get(parameter.name or "", "Options"), []).append(record)
        for heading, rows in records.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


def _format_examples(lines: Iterable[str]) -> str:
    return "\b\nExamples:" + "".join(f"\n  lstm-diagrams {line}".rstrip() for line in lines)


def _create_command(name: str) -> click.Command:
    spec = SHELL_COMMANDS[name]
    parameters: list[click.Parameter] = [
        click.Argument([word.strip("[].")], required=word[0] != "[", nargs=-1 if word.endswith("...") else 1)
        for word in spec.arguments.split()
    ]
    if spec.formats:
        stdout_format = _STDOUT_FORMATS.get(name, "SVG")
        text = f"Where to write: {spec.formats}. '-' writes {stdout_format} to standard output.  [default: in output/]"
        parameters.append(click.Option(["-o", "--output"], metavar="PATH", help=text))
    if name == "build":
        parameters.append(click.Option(["--watch"], is_flag=True, help="Build again whenever a file is saved."))
        help_text = "Write nothing, and exit with 1 if an output is out of date."
        parameters.append(click.Option(["--check"], is_flag=True, help=help_text))
    parameters += [_create_option(option) for option in OPTION_SPECS if option in COMMAND_OPTIONS.get(name, ())]
    return _GroupedHelpCommand(
        name,
        params=parameters,
        callback=partial(_invoke_command, name),
        help=f"{spec.summary}\n\n{_SUBJECT_HELP}" if "SUBJECT" in spec.arguments else spec.summary,
        epilog=_format_examples(f"{name} {example}" for example in spec.examples),
    )


def _create_option(name: str) -> click.Option:
    """Return the click option for `name`. Values stay strings, which the library then validates."""
    help = OPTION_SPECS[name]
    if help.value_type != "flag":
        is_repeatable = help.value_type in ("names", "paths", "pairs")
        return click.Option([format_flag(name)], metavar=help.metavar, help=help.help_text, multiple=is_repeatable)
    negation = f"/{format_flag('no_' + name)}" if OPTION_DEFAULTS[name] is None else ""
    return click.Option([format_flag(name) + negation], is_flag=True, default=None, help=help.help_text)


def _invoke_command(command: str, /, **values: Any) -> None:
    provided = {name: value for name, value in values.items() if value is not None and value != ()}
    joined_names = {
        name: ",".join(value)
        for name, value in provided.items()
        if name in OPTION_SPECS and OPTION_SPECS[name].value_type == "names"
    }
    execute_command(command, provided | joined_names)

from functools import cache

import click

from substrate.cli.main import cli


@cache
def all_commands():
    """Every subcommand at any depth, by the words that name it."""
    return dict(_below(cli, ()))


def _below(group, words):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield (*words, name), command
        if isinstance(command, click.Group):
            yield from _below(command, (*words, name))

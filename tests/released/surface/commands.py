"""The commands, with their arguments and flags."""

import click


def command(name, made):
    offers, requires = [], []
    for place, argument in enumerate(each for each in made.params if isinstance(each, click.Argument)):
        offers += [f"argument {place}", *(f"argument {place} {choice}" for choice in _choices(argument))]
        requires += [f"argument {place}"] * argument.required
    for option in (each for each in made.params if isinstance(each, click.Option) and not each.hidden):
        flag = max(option.opts, key=len)
        offers += [f"{each}{'' if option.is_flag else ' VALUE'}" for each in option.opts + option.secondary_opts]
        offers += [f"{flag} {choice}" for choice in _choices(option)] + [f"{flag} again"] * option.multiple
        requires += [flag] * option.required
    yield name, offers, requires
    for word, inner in getattr(made, "commands", {}).items():
        if not inner.hidden:
            yield from command(f"{name} {word}", inner)


def _choices(parameter):
    return getattr(parameter.type, "choices", ())

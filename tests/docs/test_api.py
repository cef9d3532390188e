"""docs/reference/api.md against the code: every public name and command, each as it really is."""

import inspect
import re
from importlib import import_module
from operator import attrgetter

import pytest
import typer

from pocketrl.cli import app
from tests.cluster.helpers import ROOT

PAGE = (ROOT / "docs/reference/api.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"^## `?([\w.]+)`?\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S))
COMMANDS = SECTIONS.pop("Commands")
# The classes whose methods users call, and those of their methods that only pocketrl does.
OWN_METHODS = {
    "pocketrl": {"Policy": {"require_fit"}},
    "pocketrl.api": {"Comparison": {"shown", "details", "return_metric"}, "Score": set()},
    "pocketrl.cluster": {"DewExecutor": {"submit_lazily"}},
    "pocketrl.device": {"Agent": {"simulated"}, "Sensor": {"numbers", "reading"}, "Learner": set()},
    "pocketrl.device.link": {"Client": {"exchange", "reload"}},
}


def entries(section):
    """Return each name in the first column, and its parameters if they are given."""
    cells = "".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    return dict(re.findall(r"`([\w.]+)(\(.*?\))?`", cells))


def signature(thing):
    """Return the parameters, without types or `self`, and with `...` for an unprintable default."""
    if inspect.ismodule(thing):  # `pocketrl.simulate`
        thing = type(thing).__call__
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing).parameters.values()
        if each.name != "self"
    ]
    text = str(inspect.Signature(parameters))
    return re.sub(r"<function .*? at \w+>|<factory>", "...", text).replace("'", '"')


def commands(group=None, words=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


@pytest.mark.parametrize("module", SECTIONS)
def test_each_signature_is_true(module):
    for name, parameters in entries(SECTIONS[module]).items():
        thing = attrgetter(name)(import_module(module))
        if parameters or (inspect.isroutine(thing) and thing.__module__.startswith("pocketrl")):
            assert name + parameters == name + signature(thing)


def test_every_exported_name_is_listed():
    listed = {
        (name, id(attrgetter(name)(import_module(module))))
        for module, section in SECTIONS.items()
        for name in entries(section)
    }
    for file in (ROOT / "src").rglob("__init__.py"):
        if "__all__" in file.read_text("utf-8"):
            package = import_module(".".join(file.parent.relative_to(ROOT / "src").parts))
            missing = [n for n in package.__all__ if (n, id(getattr(package, n))) not in listed]
            assert not missing, package.__name__


@pytest.mark.parametrize("module", OWN_METHODS)
def test_every_method_is_listed(module):
    for name, own in OWN_METHODS[module].items():
        methods = inspect.getmembers(getattr(import_module(module), name), inspect.isroutine)
        public = {f"{name}.{each}" for each, _ in methods if each[0] != "_" and each not in own}
        assert public <= entries(SECTIONS[module]).keys()


def test_every_command_is_listed_with_its_arguments_and_options():
    def usage(parameter):
        if parameter.param_type_name == "option":
            return parameter.opts[0]
        name = parameter.metavar or parameter.name.upper()
        return name if parameter.required else f"[{name}]"

    true = {" ".join([name, *map(usage, command.params)]) for name, command in commands()}
    rows = re.findall(r"^\| `(.*?)` \| (.*?) \|", COMMANDS, re.M)
    listed = {" ".join([start, *re.findall(r"--[\w-]+", options)]) for start, options in rows}
    assert listed == true

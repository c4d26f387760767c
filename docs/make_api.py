"""Writes docs/api.md from the docstrings. `make api` runs it, and `--print` prints it instead.

The page is the same on every Python: it shows no annotations, no text from other libraries, and
only the paths by which users import a name. An attribute's docstring is the `#:` comment above it.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import re
import sys
import textwrap
from pathlib import Path

import xrl

PAGE = Path(__file__).with_name("api.md")
WIDTH = 100
NO_BREAK = "\N{NO-BREAK SPACE}"
MODULES = [
    "xrl",
    "xrl.remote.exceptions",
    "xrl.launch",
    "xrl.env",
    "xrl.env.atari_wrappers",
    "xrl.env.mujoco_wrappers",
    "xrl.env.multiagent_env",
    "xrl.train",
    "xrl.train.recipes",
    "xrl.train.parts",
    "xrl.algorithms",
    "xrl.algorithms.losses",
    "xrl.utils",
    "xrl.utils.logger",
    "xrl.utils.machine_info",
    "xrl.utils.summary",
    "xrl.utils.tensorboard",
    "xrl.utils.rl_utils",
    "xrl.utils.scheduler",
    "xrl.utils.window_stat",
    "xrl.utils.time_stat",
    "xrl.remote.client",
    "xrl.remote.future_mode",
]
#: Functions whose results have a class that users do not import.
FACTORIES = [xrl.connect, xrl.context, xrl.lane, xrl.utils.ReplayMemory.sample]
#: Classes that users get from xrl and never call, so their constructors are private.
NOT_CALLED = [
    xrl.Future,
    xrl.Ref,
    xrl.Stream,
    xrl.launch.Cluster,
    xrl.env.ActorVectorEnv,
    xrl.train.Policy,
]
#: The trainer makes the instances of these, and of their subclasses.
MADE_BY_TRAINER = xrl.train.parts.Recipe, xrl.train.parts.Net
#: Here a method that overrides another is listed only if it has a docstring of its own.
COMPACT = ("xrl.train.recipes.", "xrl.train.parts.")
#: Type aliases cannot have docstrings.
TYPES = {
    "Amount": "the type of a setting that is a float of 0 or more",
    "Array": "a numpy array",
    "Count": "the type of a setting that is an int of 1 or more",
    "Envs": "the type of `num_envs`",
    "Fraction": "the type of a setting that is a float from 0 to 1",
    "Positive": "the type of a setting that is a float above 0",
    "Schedule": "the type of a setting that is an `Amount`, or (step, value) points",
    "Stats": "a dict of tensors by name. The mean of each is logged, as `learner/<name>`",
    "Whole": "the type of a setting that is an int of 0 or more",
    "Workers": "the type of `num_workers`",
}
CONFIGS = [
    getattr(xrl.train, name)
    for name in xrl.train.__all__
    if name.endswith("Config") and name != "ModelConfig"
]
#: Public in spite of the underscore, because PARL's programs use them.
UNDERSCORED = {"_init_hidden_states", "_max_episode_steps"}
PROTOCOLS = {
    "__enter__": "Works in a `with` block.",
    "__len__": "Has a `len`.",
    "__await__": "Can be awaited.",
}
INTRODUCTION = """\
# API reference

Every public name, by the module that it is imported from. `make api` writes this page from the
docstrings, so edit those. The commands are in [clusters](clusters.md#commands) and
[training](training.md#commands), and `xrl COMMAND --help` lists their flags."""
SHARED_SETTINGS = """\
### Config classes

There is one for each algorithm, and [training settings](training-settings.md) explains their
fields. Below, `**shared` stands for these, whose defaults are the same in all:"""


def is_ours(value):
    return str(getattr(value, "__module__", "")).partition(".")[0] == "xrl"


def exports(module):
    """A module's public names and their values: functions, then classes, then exceptions."""
    if module is xrl or hasattr(module, "__all__"):
        names = dir(xrl) if module is xrl else module.__all__
    else:
        names = [name for name, value in vars(module).items() if is_ours(value)]

    def place(name):
        value = getattr(module, name)
        is_class = inspect.isclass(value)
        return value in CONFIGS, is_class and issubclass(value, Exception), is_class, name.lower()

    values = {name: getattr(module, name) for name in sorted(sorted(names), key=place)}
    return {n: v for n, v in values.items() if not n.startswith("_") and not inspect.ismodule(v)}


def markdown(docstring):
    """A docstring, with its indented `name: meaning` entries as a list."""
    lines, is_list = [], False
    for line in inspect.cleandoc(docstring).splitlines():
        if entry := re.fullmatch(r" {4}(\*{0,2}\w+(?:, \w+)*): (.*)", line):
            names = ", ".join(f"`{name}`" for name in entry[1].split(", "))
            lines.append(f"- {names}: {entry[2]}")
            is_list = True
        elif is_list and line.startswith(" "):
            lines.append(f"  {line.strip()}")
        elif line != "Args:":
            lines.append(line)
            is_list = False
    return "\n".join(lines)


class Text(str):
    """A default that a signature shows without quotes."""

    __repr__ = str.__str__


def default_of(parameter, owner):
    value = parameter.default
    if dataclasses.is_dataclass(owner):
        field = owner.__dataclass_fields__[parameter.name]
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
    return Text(f"{type(value).__name__}.{value.name}") if isinstance(value, enum.Enum) else value


def arguments(function, owner=None):
    """Each argument with its default, and the `/` and `*` among them. `self` is left out."""
    options = {}
    if sys.version_info >= (3, 14):  # it would evaluate names that only type checkers have
        options["annotation_format"] = importlib.import_module("annotationlib").Format.FORWARDREF
    plain = [
        parameter.replace(annotation=parameter.empty, default=default_of(parameter, owner))
        for parameter in inspect.signature(function, **options).parameters.values()
        if parameter.name != "self"
    ]
    text = str(inspect.Signature(plain))[1:-1]
    return re.split(r", (?![^(]*\))(?=[a-z*/])", text)  # at the commas outside any default


def shared_settings():
    """The trainer's settings whose default is the same for every algorithm."""
    first, *others = (arguments(config.__init__, config) for config in CONFIGS)
    return [item for item in first if item != "*" and all(item in other for other in others)]


def code_block(name, items):
    """A call, wrapped between its arguments."""
    call = f"{name}({', '.join(item.replace(' ', NO_BREAK) for item in items)})"
    lines = textwrap.wrap(call, WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return "\n".join(["```text", *lines, "```"]).replace(NO_BREAK, " ")


def attributes(cls):
    """The attributes that a `#:` comment describes, in the class's body or in its methods."""
    pattern = r"((?:^ *#: .*\n)+) *(?:self\.)?([A-Za-z]\w*)(?::| =)"
    for comment, name in re.findall(pattern, inspect.getsource(cls), re.MULTILINE):
        yield name, " ".join(line.strip().removeprefix("#: ") for line in comment.splitlines())


def result_class(function):
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    return function.__globals__[re.search(r"\w+", ast.unparse(definition.returns))[0]]


class Reference:
    """Builds the page. `undocumented` then lists the names that lack a docstring."""

    def __init__(self):
        self.undocumented = []
        self._modules = {name: importlib.import_module(name) for name in MODULES}
        self._paths = {}  # a class or function is described under the first path that leads to it
        for module_name, module in self._modules.items():
            for name, value in exports(module).items():
                if is_ours(value):
                    self._paths.setdefault(value, f"{module_name}.{name}")

    def page(self):
        contents = "\n".join(f"- [`{name}`](#{name.replace('.', '')})" for name in MODULES)
        blocks = [INTRODUCTION, contents]
        for name, module in self._modules.items():
            blocks += self._module(name, module)
        return "\n\n".join(block for block in blocks if block) + "\n"

    def _doc(self, path, docstring):
        if not docstring:
            self.undocumented.append(path)
        return markdown(docstring or "")

    def _module(self, module_name, module):
        entries, aliases = [], []
        if module is xrl:
            aliases.append("- `__version__` is the release, as a string.")
        for name, value in exports(module).items():
            path = f"{module_name}.{name}"
            if module is xrl.train.parts and name in TYPES:
                aliases.append(f"- `{name}` is {TYPES[name]}.")
            elif not is_ours(value):  # such as `logging`'s levels, which the module describes
                if f"`{name}`" not in (module.__doc__ or ""):
                    self.undocumented.append(path)
            elif self._paths[value] != path:
                aliases.append(f"- `{name}` is {self._link(value)}.")
            elif inspect.isclass(value):
                if value is CONFIGS[0]:
                    entries += [SHARED_SETTINGS, code_block("shared = dict", shared_settings())]
                entries += self._class(path, value)
            else:
                entries += [f"### `{path}`", code_block(name, arguments(value))]
                entries += [self._doc(path, value.__doc__), *self._result(value)]
        summary = self._doc(module_name, module.__doc__)
        return [f"## `{module_name}`", summary, "\n".join(aliases), *entries]

    def _link(self, value):
        path = self._paths[value]
        return f"[`{path}`](#{path.replace('.', '').lower()})"

    def _result(self, function):
        if function not in FACTORIES:
            return []
        cls = result_class(function)
        path = f"{function.__qualname__}()"
        summary, members = self._doc(path, cls.__doc__), self._members(path, cls)
        described = f"{function.__doc__}{summary}{members}"
        fields = getattr(cls, "_fields", ())  # a named tuple's
        self.undocumented += [f"{path}.{name}" for name in fields if f"`{name}`" not in described]
        return [f"**The result.** {summary}", *([members] if members else [])]

    def _class(self, path, cls):
        blocks, name = [f"### `{path}`"], path.rpartition(".")[2]
        if cls in CONFIGS:
            shared = shared_settings()
            own = [item for item in arguments(cls.__init__, cls) if item not in shared]
            blocks.append(code_block(name, [*own, "**shared"]))
        elif issubclass(cls, tuple):
            blocks.append(code_block(name, arguments(cls)))
        elif is_ours(cls.__init__) and not (cls in NOT_CALLED or issubclass(cls, MADE_BY_TRAINER)):
            blocks.append(code_block(name, arguments(cls.__init__, cls)))
        docstring = vars(cls).get("__doc__") or ""
        is_generated = docstring.startswith(f"{cls.__name__}(")  # as a dataclass makes up
        blocks.append(self._doc(path, "" if is_generated else docstring))
        bases = self._bases(cls)
        notes = [f"A subclass of {' and '.join(bases)}."] if bases else []
        notes += [note for method, note in PROTOCOLS.items() if is_ours(getattr(cls, method, None))]
        return [*blocks, " ".join(notes), self._members(path, cls)]

    def _bases(self, cls):
        """The nearest public classes that `cls` inherits from."""
        names = []
        for base in cls.__bases__:
            package = base.__module__.partition(".")[0]
            if base in self._paths:
                names.append(self._link(base))
            elif is_ours(base):
                names += self._bases(base)
            elif package == "builtins" and issubclass(base, Exception):
                names.append(f"`{base.__name__}`")
            elif package in ("torch", "gymnasium"):
                names.append(f"{package}'s `{base.__name__}`")
        return names

    def _members(self, path, cls):
        """A class's own members, and those of its private bases."""
        public = [base for base in cls.__mro__[1:] if base in self._paths]
        owners = [c for c in cls.__mro__ if is_ours(c) and not any(c in p.__mro__ for p in public)]
        items = {}
        for owner in owners:
            for name, meaning in attributes(owner):
                items.setdefault(name, (name, meaning))
            for name, member in vars(owner).items():
                if name in items or (name.startswith("_") and name not in UNDERSCORED):
                    continue
                is_override = any(name in vars(base) for base in cls.__mro__ if base not in owners)
                if path.startswith(COMPACT) and is_override and not member.__doc__:
                    continue
                if isinstance(member, property) or (name == "Config" and not is_override):
                    items[name] = name, self._member_doc(path, cls, name)
                elif isinstance(member, classmethod | staticmethod) or inspect.isfunction(member):
                    prefix = "" if inspect.isfunction(member) else f"{cls.__name__}."
                    call = f"{prefix}{name}({', '.join(arguments(getattr(cls, name)))})"
                    blocks = [self._member_doc(path, cls, name), *self._result(member)]
                    items[name] = call, "\n\n".join(blocks)
        return "\n".join(
            f"- **`{label}`**: {textwrap.indent(text, '  ').lstrip()}"
            for label, text in items.values()
        )

    def _member_doc(self, path, cls, name):
        """A method's docstring, or that of the method of ours which it overrides."""
        members = [vars(c)[name] for c in cls.__mro__ if is_ours(c) and name in vars(c)]
        return self._doc(f"{path}.{name}", next((m.__doc__ for m in members if m.__doc__), ""))


def main():
    reference = Reference()
    page = reference.page()
    if "--print" in sys.argv[1:]:
        print(page, end="")
    else:
        PAGE.write_text(page)
    if reference.undocumented:
        sys.exit(f"These public names have no docstring: {', '.join(reference.undocumented)}")


if __name__ == "__main__":
    main()

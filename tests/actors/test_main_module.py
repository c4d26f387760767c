"""Classes and functions of the entry script, which travel by value."""


def test_classes_of_the_entry_script_keep_their_identity_and_state(box):
    result = box.script("""
        import dataclasses, enum, functools, typing
        import xrl

        class Mode(enum.Enum):
            TRAIN, TEST = 1, 2

        class Keys(enum.Flag):
            UP, DOWN = 1, 2

        class Pair(typing.NamedTuple):
            left: int
            right: Mode

        @dataclasses.dataclass(frozen=True)
        class Config:
            mode: Mode
            sizes: list = dataclasses.field(default_factory=list)
            uses: typing.ClassVar[int] = 0

            def use(self):
                global total
                total += 1
                Config.uses += 1
                return Config.uses, total

        class Crash(Exception):
            def __init__(self, a, b, c):
                self.fields = a, b, c

        @functools.cache
        def double(x):
            return 2 * x

        total = 0

        @xrl.remote_class
        class Actor:
            def echo(self, value):
                return value

            def check(self, config):
                return isinstance(config, Config) and config.mode is Mode.TRAIN

            def use(self, config):
                return config.use()

            def crash(self):
                raise Crash(1, double(1), Mode.TEST)

        @xrl.remote_class
        class Stranger:
            def use(self, config):
                return config.use()

            def fields(self, config):
                return dataclasses.asdict(dataclasses.replace(config, sizes=[2]))

        actor, stranger, config = Actor(), Stranger(), Config(Mode.TRAIN, [1])
        for value in (config, Mode.TEST, Keys.UP | Keys.DOWN, Pair(1, Mode.TRAIN), Config):
            back = actor.echo(value)
            assert back == value and type(back) is type(value), value
        assert actor.check(config) and actor.check(xrl.put(config))
        assert stranger.fields(config) == {"mode": Mode.TRAIN, "sizes": [2]}

        # Neither side's class attributes and globals are reset when the class comes again.
        for each in (actor, stranger):
            assert [each.use(config) for _ in range(3)] == [(1, 1), (2, 2), (3, 3)]
        total, Config.uses = 100, 50
        assert actor.echo(config).use() == (51, 101) and total == 101
        assert Actor().use(config) == (52, 102)  # a new actor starts from the present
        assert actor.use(config) == (4, 4)

        try:
            actor.crash()
        except Crash as error:
            assert error.fields == (1, 2, Mode.TEST) and "in crash" in str(error)
            print("caught")
    """)
    assert result.stdout == "caught\n"

"""The `xrl` command, also run as `python -m xrl`."""

import sys


def main() -> None:
    try:
        from xrl import cli
    except NotImplementedError as error:  # this is not Linux
        sys.exit(str(error))
    cli.main(prog_name="xrl")


if __name__ == "__main__":
    main()

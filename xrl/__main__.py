from xrl.cli import main

main(prog_name="xrl")

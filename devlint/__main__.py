"""`python -m devlint` is the same as `devlint`."""

from devlint.cli import main

if __name__ == "__main__":
    main(prog_name="devlint")

"""`python -m narrows.cli`, which is how an installed hook starts, whatever the client's PATH."""

from narrows.cli.entry_point import main

if __name__ == "__main__":
    main()

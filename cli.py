"""Runs fastrec's command line from a clone. Installed, it is `fastrec` or `python -m fastrec`."""

from fastrec.commands.main import main

if __name__ == "__main__":
    main()

"""`python -m passlens_app` is the `passlens` command."""

from passlens_app.cli import main

if __name__ == "__main__":
    main()

"""Makes `python -m provision` work, also from a checkout that isn't installed."""

from provision.cli.main import main

if __name__ == "__main__":
    main()

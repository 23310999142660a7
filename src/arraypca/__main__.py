"""Run the command line, as `python -m arraypca`."""

from ._cli import main

raise SystemExit(main())

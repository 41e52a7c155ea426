"""The command, as `python -m treeops`."""

from treeops.cli import main

raise SystemExit(main())

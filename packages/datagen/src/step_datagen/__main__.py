"""The command, as `python -m step_datagen`."""

from step_datagen.cli import main

raise SystemExit(main())

"""`python -m step_trainer`, which is how `torchrun -m step_trainer` starts each process."""

from step_trainer.cli import main

raise SystemExit(main())

from step_datagen.cli import main

raise SystemExit(main())

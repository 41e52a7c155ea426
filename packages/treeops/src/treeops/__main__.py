from treeops.cli import main

raise SystemExit(main())

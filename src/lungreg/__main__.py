from lungreg.cli import main

raise SystemExit(main())

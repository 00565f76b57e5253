from envpg.cli import main

raise SystemExit(main())

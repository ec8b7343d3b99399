"""`python -m shardlab` runs the `shardlab` command."""

from shardlab.cli import main

raise SystemExit(main())

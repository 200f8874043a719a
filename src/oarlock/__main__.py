"""`python -m oarlock`."""

from oarlock.cli import main

raise SystemExit(main())

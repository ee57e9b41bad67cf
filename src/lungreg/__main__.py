from lungreg.cli import run

raise SystemExit(run())

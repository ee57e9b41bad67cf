"""Self-contained HTML pages: arrays and figures in, text out. No page is given a name, a path or an ID."""

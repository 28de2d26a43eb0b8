"""Tools for looking inside a compile: `check` finds where results go wrong, and `page` shows every level."""

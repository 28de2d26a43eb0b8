"""IR as text: the printer, the parser, and `.ir` files with their weights."""

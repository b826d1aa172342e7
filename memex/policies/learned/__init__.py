"""The selector `learned`. Models arrive as functions, so nothing here reads a file or knows how they were fitted."""

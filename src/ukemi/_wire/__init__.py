"""The wire formats: reading, mending and shrinking requests and answers. Pure, and never changes what it is given."""

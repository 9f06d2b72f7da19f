"""Evidence in, diagnosis out. Pure: no I/O, and the time is handed in."""

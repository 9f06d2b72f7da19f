"""`ukemi serve`: pages and a JSON API over the journal. Both call `actions`, which holds what each role may do."""

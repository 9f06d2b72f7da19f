"""Questions for people: what one says, and how it is stored. `_tasks.decisions` carries out the answers."""

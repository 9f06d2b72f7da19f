"""Where events go: logging, listeners, metrics and the journal."""

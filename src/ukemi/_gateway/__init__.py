"""An HTTP door on model recovery, for agents that take only a base URL."""

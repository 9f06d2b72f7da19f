# The whole task suite again, on the other engine.
UKEMI_TEST_ENGINE=temporal .venv/bin/pytest -n 2 --dist worksteal tests/tasks

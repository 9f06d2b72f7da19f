# The tests start their own throwaway server with `temporal server start-dev`.
command -v temporal >/dev/null || conda_install temporal temporalio-cli

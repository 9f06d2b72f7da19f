# The tests start throwaway servers of their own (tests/databases.py), so only the programs are needed.
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || apt_install postgresql

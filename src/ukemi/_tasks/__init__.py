"""Work that outlives a process and can wait for a person.

The journal is the only record of a task. One operation, `advance.advancing`, claims it, runs one attempt, decides
and commits if its fence still holds. An engine only chooses where and when that runs. Every change of state goes
through `changes.Changes.move`, which obeys the table in `states`.
"""

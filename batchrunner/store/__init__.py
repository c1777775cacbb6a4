"""The schema and its transitions: the only SQL. One code path serves SQLite and Postgres."""

"""The pool, which claims jobs and gets their replies: live, from the store or by upload."""

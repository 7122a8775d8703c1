"""Real processes and patient waiting, for all the tests."""

"""Settings, records, results and errors: the plain data that every layer shares."""

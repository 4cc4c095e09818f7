"""Finding, fetching and reading a dataset's files."""

"""What every label format shares, and the list of formats. See "Add a label format" in docs/architecture.md."""

"""What every label format shares, and the list of formats. See "Add a label reader" in docs/architecture.md."""

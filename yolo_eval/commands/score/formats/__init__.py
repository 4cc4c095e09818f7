"""The formats that saved predictions come in. Each is read into `SavedColumns`."""

"""Reading the files that users already have, and writing exports."""

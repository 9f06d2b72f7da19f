"""What compilers, installers and test runners report: each failure with its component, file and line."""

"""What several backends need to compute a kernel alike. Each file is named after its family."""

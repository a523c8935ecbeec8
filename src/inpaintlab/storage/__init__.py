"""What is kept on disk: atomic writes, versioned records, tables and the run folder."""

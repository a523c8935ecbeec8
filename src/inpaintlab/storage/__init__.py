"""Files on disk: atomic writes, versioned records, tables, the gate for stored settings and the rule for writing."""

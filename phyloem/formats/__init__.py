"""Files to values and back, and adapters for Biopython and ete3."""

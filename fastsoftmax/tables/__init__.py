"""From files to features: readers, the survey of a table, and encodings."""

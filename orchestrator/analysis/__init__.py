"""The figures of `orchestrate analyze`, and the audit of a trial."""

"""Claude's messages and tools, which more than one source holds. This is no source itself."""

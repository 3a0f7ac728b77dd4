"""From finished runs to verdicts. It needs no torch, and reads no files."""

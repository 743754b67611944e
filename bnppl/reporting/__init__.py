"""A self-contained HTML report of a result, for readers without Python."""

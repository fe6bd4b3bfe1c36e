"""Bytes to tables to data: formats, dialects and the roles of columns."""

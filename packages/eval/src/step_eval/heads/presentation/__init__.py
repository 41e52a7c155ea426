"""The results of the head analyses as text, tables and figures."""

"""Numeric kernels. They see arrays and numbers only, and never check bounds."""

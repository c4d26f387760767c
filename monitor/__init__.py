"""The dashboard. Its routes are public (docs/dashboard.md); its Python names are not."""

"""Altair charts, which the dashboard draws and the report saves as SVG."""

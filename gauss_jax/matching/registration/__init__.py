"""Fit a template mesh onto a scan, starting from their match."""

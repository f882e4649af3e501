"""Thin click commands. Only this package prints or exits."""

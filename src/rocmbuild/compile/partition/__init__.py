"""Cuts a file's device bitcode into parts that compile on their own.

ninja runs a copy of this package, so it has relative imports and uses the standard library alone.
"""

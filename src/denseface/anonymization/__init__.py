"""Deciding what to mask in a file (a mask plan), and applying that plan."""

"""The local review server and its static page."""
